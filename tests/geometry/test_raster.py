import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.functional import pad

from meshgraph.geometry.raster import draw_mesh, rasterize


def brute_force(points, faces, values, height, width):
    """Values ``[H * W, C]`` and depth ``[H * W]``, from trying every face at every pixel."""
    cells = torch.cartesian_prod(torch.arange(height), torch.arange(width))
    centres = cells.flip(1).double() + 0.5

    # [face, pixel, corner]
    corners = pad(points[faces, :2], (0, 1), value=1)
    barycentric = pad(centres, (0, 1), value=1) @ corners.inverse()

    is_outside = (barycentric < 0).any(-1)
    depths = (barycentric @ points[faces, 2:]).squeeze(-1).masked_fill(is_outside, torch.inf)
    depth, nearest_face = depths.min(0)

    interpolated = barycentric @ values[faces]
    nearest_values = interpolated[nearest_face, torch.arange(height * width)]
    return nearest_values * depth.isfinite()[:, None], depth


@given(seed=st.integers(0, 999))
def test_rasterizing_equals_testing_every_pixel_against_every_triangle(seed):
    torch.manual_seed(seed)
    points = 30 * torch.rand(18, 3, dtype=torch.float64) - 5
    values = torch.randn(18, 2, dtype=torch.float64)
    faces = torch.arange(18).view(6, 3)

    out, depth = rasterize(points, faces, values, height=17, width=23)
    expected_out, expected_depth = brute_force(points, faces, values, height=17, width=23)
    torch.testing.assert_close(depth.flatten(), expected_depth.float())
    torch.testing.assert_close(out.flatten(0, 1), expected_out.float())


def test_huge_and_non_finite_vertices_draw_nothing_wrong():
    huge_triangle = [[0, 0, 0], [1e30, 0, 0], [0, 1e30, 0]]
    points = torch.tensor([*huge_triangle, [torch.nan, 0, -1], [torch.inf, 3, -1]])
    faces = torch.tensor([[0, 1, 2], [0, 1, 3], [0, 4, 2]])

    picture = Image.new("RGB", (6, 4))
    draw_mesh(picture, points, faces, colours=torch.ones(5, 3))
    assert picture.getcolors() == [(6 * 4, (255, 255, 255))]


def test_a_face_beyond_the_vertices_is_named():
    points = torch.zeros(5, 3)
    with pytest.raises(IndexError, match="vertex 5"):
        rasterize(points, torch.tensor([[0, 1, 5]]), points, height=4, width=4)
