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

_MOST_PEOPLE = 32  # in one view; any more are masked out together


class People(NamedTuple):
    """``B`` views, with people padded by zeros. Places run from 0 to 1 across a view."""

    images: Tensor
    """``[B, 3, S, S]`` bytes."""
    keypoints: Tensor
    """``[B, P, 17, 3]``."""
    boxes: Tensor
    """``[B, P, 4]``."""


def _labels(photo: Photo, crop: Crop) -> tuple[np.ndarray, np.ndarray]:
    keypoints = photo.keypoints[:, COCO17.mirrored if crop.mirrored else slice(None)].copy()
    keypoints[..., :2] = crop.inside(keypoints[..., :2])
    corners = crop.inside(photo.boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]])
    boxes = np.concatenate([corners.min(1), corners.max(1)], 1)
    shown = (boxes[:, :2] < 1).all(1) & (boxes[:, 2:] > 0).all(1)
    keypoints, boxes = keypoints[shown], boxes[shown]
    if len(boxes) > _MOST_PEOPLE:
        rest = boxes[_MOST_PEOPLE - 1 :]
        rest[0], keypoints[_MOST_PEOPLE - 1] = [*rest[:, :2].min(0), *rest[:, 2:].max(0)], 0
    return tuple(  # type: ignore[return-value]
        np.concatenate([x, np.zeros((_MOST_PEOPLE, *x.shape[1:]))])[:_MOST_PEOPLE].astype("f4")
        for x in (keypoints, boxes)
    )


class CocoPeople:
    """Views centred near a labelled person, scaled, turned, mirrored and recoloured.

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
        self.photos, self.size, self.person = read_coco(images, annotations, part), size, person
        self._people, chances = [], []
        for photo in self.photos:
            labelled = (photo.keypoints[..., 2] > 0).sum(1)
            sides = (photo.boxes[:, 2:] - photo.boxes[:, :2]).max(1)
            self._people += [(photo, box) for box in photo.boxes]
            # Each view shows the person's neighbours too, so those in groups are chosen less.
            chances += list(
                labelled * np.minimum(sides / 100, 1) / max(np.sign(labelled).sum(), 1) ** 0.5
            )
        self._cumulative = np.cumsum(chances)

    def _view(self, random: np.random.Generator) -> People:
        photo, box = self._people[
            self._cumulative.searchsorted(random.random() * self._cumulative[-1], "right")
        ]
        image, (x, y, long_side, *_) = photo.image(), Crop.around(box, 1.0)
        side = self.size / min(np.exp(random.uniform(*np.log(self.person))) / long_side, 3.0)
        centre = [x, y] + random.uniform(-1, 1, 2) * max(abs(side - long_side) / 2, side / 8)
        room = np.maximum(np.array(image.size) - 0.85 * side, 0) / 2  # little of it is padding
        centre = np.array(image.size) / 2 + (centre - np.array(image.size) / 2).clip(-room, room)
        angle = random.normal(0, 0.3) * (random.random() < 0.6)
        crop = Crop(centre[0], centre[1], side, angle, random.random() < 0.5)
        view = recolour(crop.cut(image, self.size), random)
        if random.random() < 0.25:
            view = occlude(view, random)
        return People(pixels(view), *map(torch.from_numpy, _labels(photo, crop)))

    def batch(self, seed: int, step: int, size: int) -> People:
        """A training batch that depends on its arguments alone."""
        random = np.random.default_rng([seed, step])
        return default_collate([self._view(random) for _ in range(size)])

    def fixed(self) -> list[Photo]:
        """The whole photos, to evaluate on."""
        return self.photos
