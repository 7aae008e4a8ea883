"""Random square pictures to draw a body over."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from meshgraph.datasets.coco import Photo

BACKGROUND_SIDE = 352
"""In pixels."""

_PHOTOS_TRIED = 2
_WINDOWS_TRIED = 12  # in each photo


class _Window(NamedTuple):
    """A square piece of a photo."""

    image: Image.Image
    box: tuple[float, float, float, float]
    covered: float
    """Its overlap with people's boxes, as a share of its area."""


def _emptiest_window(photo: Photo, random: np.random.Generator) -> _Window:
    image = photo.image()
    sides = min(image.size) * random.uniform(0.35, 0.9, (_WINDOWS_TRIED, 1))
    top_left = random.random((_WINDOWS_TRIED, 2)) * (image.size - sides)
    bottom_right = top_left + sides

    # The intersection of each window with each person's box, as corners [windows, people, 2].
    overlap_start = np.maximum(top_left[:, None], photo.boxes[:, :2])
    overlap_end = np.minimum(bottom_right[:, None], photo.boxes[:, 2:])
    overlap_areas = (overlap_end - overlap_start).clip(0).prod(-1)
    covered = overlap_areas.sum(1) / sides[:, 0] ** 2

    best = covered.argmin()
    return _Window(image, (*top_left[best], *bottom_right[best]), covered[best])


def random_background(photos: Sequence[Photo], random: np.random.Generator) -> Image.Image:
    """A piece of a photo that shows little of its people, or a gradient if there are no photos."""
    size = (BACKGROUND_SIDE, BACKGROUND_SIDE)
    if not photos:
        corner_colours = random.integers(90, 230, (2, 2, 3), np.uint8)
        return Image.fromarray(corner_colours).resize(size)

    tried = random.integers(len(photos), size=_PHOTOS_TRIED)
    windows = [_emptiest_window(photos[index], random) for index in tried]
    best = min(windows, key=lambda window: window.covered)
    return best.image.resize(size, Image.Resampling.BILINEAR, best.box)
