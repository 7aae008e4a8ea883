"""Random views of photos with everyone in them, which a pose machine is trained on."""

import os
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from meshgraph.datasets.augmentation import occlude, recolour
from meshgraph.datasets.coco import COCO17, Photo, read_coco
from meshgraph.geometry.crops import Crop, pixels

_MAX_PEOPLE = 32  # in one view; any more are masked out together
_MAX_ZOOM = 3.0
_FULL_WEIGHT_SIDE = 100  # pixels; smaller people are chosen less
_ROTATION_CHANCE = 0.6
_ROTATION_STD = 0.3  # radians
_OCCLUSION_CHANCE = 0.25
_BOX_CORNERS = [[0, 1], [2, 1], [0, 3], [2, 3]]  # as columns of x0, y0, x1, y1


class People(NamedTuple):
    """``B`` views, with people padded by zeros. Coordinates run from 0 to 1 across a view."""

    images: Tensor
    """``[B, 3, S, S]`` bytes."""
    keypoints: Tensor
    """``[B, P, 17, 3]``: x, y, and above 0 where labelled."""
    boxes: Tensor
    """``[B, P, 4]``: x0, y0, x1, y1."""


def _sampling_weights(photo: Photo) -> np.ndarray:
    """``[P]``: how often a view is centred on each person."""
    num_keypoints = photo.keypoint_counts
    size_weights = np.minimum(photo.box_sizes.max(1) / _FULL_WEIGHT_SIDE, 1)
    # Each view shows the person's neighbours too, so those in groups are chosen less.
    group_size = np.maximum((num_keypoints > 0).sum(), 1)
    return num_keypoints * size_weights / group_size**0.5


def _padded(rows: np.ndarray) -> Tensor:
    """Exactly ``_MAX_PEOPLE`` rows, in float32."""
    padded = np.zeros((_MAX_PEOPLE, *rows.shape[1:]), np.float32)
    padded[: len(rows)] = rows[:_MAX_PEOPLE]
    return torch.from_numpy(padded)


def _labels_in_crop(photo: Photo, crop: Crop) -> tuple[Tensor, Tensor]:
    """The keypoints and boxes of the people whom the crop shows, as in :class:`People`."""
    keypoints = photo.keypoints[:, COCO17.mirrored] if crop.mirrored else photo.keypoints.copy()
    keypoints[..., :2] = crop.inside(keypoints[..., :2])
    corners = crop.inside(photo.boxes[:, _BOX_CORNERS])
    boxes = np.concatenate([corners.min(1), corners.max(1)], 1)

    in_crop = (boxes[:, :2] < 1).all(1) & (boxes[:, 2:] > 0).all(1)
    keypoints = keypoints[in_crop]
    boxes = boxes[in_crop]
    if len(boxes) > _MAX_PEOPLE:
        # The last row becomes one unlabelled box around all who do not fit.
        last = _MAX_PEOPLE - 1
        boxes[last] = [*boxes[last:, :2].min(0), *boxes[last:, 2:].max(0)]
        keypoints[last] = 0
    return _padded(keypoints), _padded(boxes)


class CocoPeople:
    """Views centred near a labelled person, scaled, rotated, mirrored and recoloured.

    Args:
        images: With ``annotations`` and ``part``, as for :func:`~meshgraph.datasets.read_coco`.
        size: A view's side in pixels.
        person: The range of that person's long side in a view, in pixels. Small people are
            enlarged three times at most.
    """

    skeleton = COCO17

    def __init__(
        self,
        images: str | os.PathLike[str],
        annotations: str | os.PathLike[str] | None = None,
        part: str = "all",
        size: int = 256,
        person: tuple[float, float] = (100, 340),
    ) -> None:
        self.photos = read_coco(images, annotations, part)
        self.size = size
        self.person = person
        self._people = [(photo, box) for photo in self.photos for box in photo.boxes]
        weights = np.concatenate([_sampling_weights(photo) for photo in self.photos])
        self._cumulative_weights = weights.cumsum()

    def _random_crop(
        self, box: np.ndarray, image_size: np.ndarray, random: np.random.Generator
    ) -> Crop:
        person = Crop.around(box, margin=1.0)
        side_in_view = np.exp(random.uniform(*np.log(self.person)))
        zoom = min(side_in_view / person.side, _MAX_ZOOM)
        side = self.size / zoom

        max_shift = max(abs(side - person.side) / 2, side / 8)
        centre = np.array([person.x, person.y]) + random.uniform(-1, 1, 2) * max_shift
        # Kept so near to the photo's middle that little of the view is padding.
        middle = image_size / 2
        max_offset = np.maximum(image_size - 0.85 * side, 0) / 2
        x, y = middle + (centre - middle).clip(-max_offset, max_offset)

        angle = random.normal(0, _ROTATION_STD)
        is_rotated = random.random() < _ROTATION_CHANCE
        return Crop(x, y, side, angle=angle * is_rotated, mirrored=random.random() < 0.5)

    def _random_view(self, random: np.random.Generator) -> People:
        """One sample, without the batch's dimension."""
        draw = random.random() * self._cumulative_weights[-1]
        photo, box = self._people[self._cumulative_weights.searchsorted(draw, "right")]
        image = photo.image()
        crop = self._random_crop(box, np.array(image.size), random)

        view = recolour(crop.cut(image, self.size), random)
        if random.random() < _OCCLUSION_CHANCE:
            view = occlude(view, random)
        keypoints, boxes = _labels_in_crop(photo, crop)
        return People(pixels(view), keypoints, boxes)

    def batch(self, seed: int, step: int, size: int) -> People:
        """A training batch that depends on its arguments alone."""
        random = np.random.default_rng([seed, step])
        return default_collate([self._random_view(random) for _ in range(size)])

    def fixed(self) -> list[Photo]:
        """The whole photos, to evaluate on."""
        return self.photos
