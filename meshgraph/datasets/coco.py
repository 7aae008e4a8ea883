"""Photos with keypoints, in COCO's format."""

import itertools
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from meshgraph.graphs import Skeleton
from meshgraph.io.files import reading
from meshgraph.io.images import read_image

COCO17 = Skeleton.named("coco17")
_VALIDATION_SHARE, _MOST_VALIDATION = 12, 500  # one photo in twelve


class Photo(NamedTuple):
    """A file and the ``P`` people in it. Unlabelled people and crowds have no keypoints."""

    path: Path
    keypoints: np.ndarray
    """``[P, 17, 3]``: ``coco17`` pixels, and above 0 where they are labelled."""
    boxes: np.ndarray
    """``[P, 4]``: x0, y0, x1, y1."""
    areas: np.ndarray
    crowds: np.ndarray
    height: float

    def image(self) -> Image.Image:
        image = read_image(self.path)
        if image.height != self.height:
            raise ValueError(
                f"{self.path} is {image.height} pixels tall, but was labelled at {self.height}"
            )
        return image

    def prominent(self, fewest: int = 8, least_height: float = 1 / 3) -> np.ndarray:
        """``[P]``: who has that many keypoints, and a box of that share of the photo's height."""
        sides = self.boxes[:, 2:] - self.boxes[:, :2]
        tall = (sides[:, 1] >= least_height * self.height) & sides.any(1)
        return tall & ((self.keypoints[..., 2] > 0).sum(1) >= fewest)


def _columns(people: list[dict[str, Any]], layout: Skeleton) -> tuple[np.ndarray, ...]:
    """The arrays of a :class:`Photo`, for the people of all photos at once."""
    blank = [0] * (3 * len(layout))
    points = np.array([p.get("keypoints") or blank for p in people], float)
    points = layout.convert(points.reshape(len(people), len(layout), 3), COCO17, confidence=True)
    boxes = np.array([p["bbox"] for p in people], float).reshape(len(people), 4)
    if not (sound := np.isfinite(boxes).all(1) & (boxes[:, 2:] >= 0).all(1)).all():
        image = people[sound.argmin()]["image_id"]
        raise ValueError(f"a box in the image {image!r} has a negative or undefined size")
    halves = (boxes[:, 2] * boxes[:, 3] / 2).tolist()
    areas = np.array([p.get("area", half) for p, half in zip(people, halves, strict=True)], float)
    boxes[:, 2:] += boxes[:, :2]
    crowds = np.array([bool(p.get("iscrowd")) for p in people], bool)
    return np.where(points[..., 2:] > 0, points, 0), boxes, areas, crowds


def _photos(folder: Path, data: dict[str, Any]) -> list[Photo]:
    kinds = [kind for kind in data["categories"] if kind.get("keypoints")]
    if not kinds:
        raise ValueError("no category in it has keypoints")
    names = [name.lower().replace(" ", "_") for name in kinds[0]["keypoints"]]
    if not set(names) & set(COCO17.names):
        raise ValueError(
            f"none of its keypoints has one of COCO's names, such as {COCO17.names[5]}"
        )
    layout, people = Skeleton(names, range(-1, len(names) - 1)), defaultdict(list)
    for person in data["annotations"]:
        if person["category_id"] == kinds[0]["id"]:
            people[person["image_id"]].append(person)
    groups = [people[image["id"]] for image in data["images"]]
    columns = _columns([person for group in groups for person in group], layout)
    spans = itertools.pairwise([0, *itertools.accumulate(map(len, groups))])
    return [
        Photo._make((folder / image["file_name"], *(x[a:b] for x in columns), image["height"]))
        for image, (a, b) in zip(data["images"], spans, strict=True)
    ]


def read_coco(
    images: str | os.PathLike[str],
    annotations: str | os.PathLike[str] | None = None,
    part: str = "all",
) -> list[Photo]:
    """The photos of a folder. Keypoints are matched to ``coco17`` by name.

    Args:
        annotations: The JSON file; by default the folder's name with ``.json`` added.
        part: ``"all"``, or ``"validation"`` for every twelfth photo, 500 at most, or ``"train"``
            for the others.
    """
    if part not in ("all", "train", "validation"):
        raise ValueError(f"part must be 'all', 'train' or 'validation', got {part!r}")
    path = Path(annotations or f"{Path(images)}.json")
    with reading(path):
        try:
            photos = _photos(Path(images), json.loads(path.read_bytes()))
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"it is not in COCO's keypoint format ({error!r})") from error
    if absent := [photo.path for photo in photos if not photo.path.is_file()]:
        raise ValueError(f"{path} names {len(absent):,} files that are missing, first {absent[0]}")
    if part != "all" and len(photos) > 1:
        step = max(_VALIDATION_SHARE, len(photos) // _MOST_VALIDATION)
        photos = [p for i, p in enumerate(photos) if (i % step == 0) == (part == "validation")]
    if not any(photo.keypoints[..., 2].any() for photo in photos):
        raise ValueError(f"{path} has no labelled person for the part {part!r}")
    return photos
