"""COCO's people one at a time, with 2D labels only."""

import os

import numpy as np

from meshgraph.datasets.coco import COCO17, Photo, read_coco
from meshgraph.datasets.recovery.samples import Sample, in_label_order
from meshgraph.geometry.crops import Crop


class CocoBodies:
    """A source for :class:`~meshgraph.datasets.MixedBodies`.

    Args:
        images: With ``annotations`` and ``part``, as for :func:`~meshgraph.datasets.read_coco`.
        fewest: The minimum number of labelled keypoints.
        least_height: The minimum height of a person's box, as a fraction of the photo's.
    """

    def __init__(
        self,
        images: str | os.PathLike[str],
        annotations: str | os.PathLike[str] | None = None,
        part: str = "all",
        fewest: int = 8,
        least_height: float = 0.0,
    ) -> None:
        self.people: list[tuple[Photo, int]] = []
        for photo in read_coco(images, annotations, part):
            prominent = np.flatnonzero(photo.prominent(fewest, least_height))
            self.people += [(photo, person) for person in prominent.tolist()]

    def __len__(self) -> int:
        return len(self.people)

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        photo, person = self.people[index]
        keypoints = in_label_order(photo.keypoints[person], COCO17.names)
        crop = Crop.around(photo.boxes[person], margin=1)
        return Sample(photo.image(), crop, keypoints)
