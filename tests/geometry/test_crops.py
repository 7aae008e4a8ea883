import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from meshgraph.geometry.crops import PADDING, Crop


def picture_of_spot(centre, radius):
    """A white Gaussian spot on black."""
    y, x = np.mgrid[:400, :500] + 0.5
    squared_distance = (x - centre[0]) ** 2 + (y - centre[1]) ** 2
    brightness = 255 * np.exp(-squared_distance / radius**2)
    return Image.fromarray(brightness.astype(np.uint8)).convert("RGB")


def find_spot(picture):
    """The centre of mass of what is brighter than a crop's padding."""
    red = np.asarray(picture)[..., 0]
    weights = (red - 140.0).clip(0)
    y, x = np.indices(red.shape) + 0.5
    return np.array([np.average(x, weights=weights), np.average(y, weights=weights)])


@given(side=st.floats(40, 900), angle=st.floats(-3, 3), mirrored=st.booleans())
def test_a_crop_moves_pixels_as_it_moves_points(side, angle, mirrored):
    spot = np.array([260.3, 190.8])
    crop = Crop(spot[0] + side / 9, spot[1] - side / 14, side, angle, mirrored)
    view = crop.cut(picture_of_spot(spot, radius=side / 20), size=64)

    assert np.abs(find_spot(view) - 64 * crop.inside(spot)).max() < 0.3
    assert np.allclose(crop.outside(crop.inside(spot)), spot)


def test_a_crop_outside_the_picture_is_padding():
    view = Crop(x=-99, y=5, side=20).cut(Image.new("RGB", (9, 9)), size=4)
    assert view.getcolors() == [(4 * 4, PADDING)]
