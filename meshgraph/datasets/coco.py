"""Photos with keypoints, in COCO's format."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from meshgraph.datasets.splits import check_part
from meshgraph.graphs import Skeleton
from meshgraph.io.files import reading
from meshgraph.io.images import read_image

COCO17 = Skeleton.named("coco17")
_VALIDATION_STRIDE = 12  # one photo in twelve
_MAX_VALIDATION_PHOTOS = 500

type _Json = dict[str, Any]


class Photo(NamedTuple):
    """A file and the ``P`` people in it. Unlabelled people and crowds have no keypoints."""

    path: Path
    keypoints: np.ndarray
    """``[P, 17, 3]``: ``coco17`` pixels, and above 0 where they are labelled."""
    boxes: np.ndarray
    """``[P, 4]``: x0, y0, x1, y1."""
    areas: np.ndarray
    """``[P]``: how many pixels each person covers."""
    crowds: np.ndarray
    """``[P]``: whether a box is around a crowd, and not one person."""
    height: float
    """The photo's height in pixels when it was labelled."""

    @property
    def keypoint_counts(self) -> np.ndarray:
        """``[P]``: how many of each person's keypoints are labelled."""
        visibility = self.keypoints[..., 2]
        return (visibility > 0).sum(1)

    @property
    def box_sizes(self) -> np.ndarray:
        """``[P, 2]``: the boxes' widths and heights."""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    def image(self) -> Image.Image:
        """Reads the file."""
        image = read_image(self.path)
        if image.height != self.height:
            raise ValueError(
                f"{self.path} is {image.height} pixels tall, but was labelled at {self.height}"
            )
        return image

    def prominent(self, fewest: int = 8, least_height: float = 1 / 3) -> np.ndarray:
        """``[P]``: who is large and well labelled.

        Args:
            fewest: The minimum number of labelled keypoints.
            least_height: The minimum height of a person's box, as a fraction of the photo's.
        """
        sizes = self.box_sizes
        heights = sizes[:, 1]
        is_tall = heights >= least_height * self.height
        return is_tall & sizes.any(1) & (self.keypoint_counts >= fewest)


def _keypoint_category(categories: list[_Json]) -> _Json:
    for category in categories:
        if category.get("keypoints"):
            return category
    raise ValueError("no category in it has keypoints")


def _layout(category: _Json) -> Skeleton:
    """The category's keypoints as a chain, since only their names matter."""
    names = [name.lower().replace(" ", "_") for name in category["keypoints"]]
    if not set(names) & set(COCO17.names):
        raise ValueError("none of its keypoints has one of COCO's names, such as left_shoulder")
    return Skeleton(names, range(-1, len(names) - 1))


def _keypoints(people: list[_Json], layout: Skeleton) -> np.ndarray:
    """``[P, 17, 3]``, with zeros where they are not labelled."""
    unlabelled = [0] * (3 * len(layout))
    stored = np.array([person.get("keypoints") or unlabelled for person in people], float)
    stored = stored.reshape(len(people), len(layout), 3)
    keypoints = layout.convert(stored, COCO17, confidence=True)
    visibility = keypoints[..., 2:]
    return np.where(visibility > 0, keypoints, 0)


def _boxes_and_areas(people: list[_Json]) -> tuple[np.ndarray, np.ndarray]:
    """``[P, 4]`` and ``[P]``. A person without an area gets half of their box's."""
    stored = np.array([person["bbox"] for person in people], float).reshape(len(people), 4)
    top_left = stored[:, :2]
    sizes = stored[:, 2:]
    is_valid = np.isfinite(stored).all(1) & (sizes >= 0).all(1)
    if not is_valid.all():
        image_id = people[is_valid.argmin()]["image_id"]
        raise ValueError(f"a box in the image {image_id!r} has a negative or undefined size")

    half_areas = (sizes.prod(1) / 2).tolist()
    areas = [person.get("area", half) for person, half in zip(people, half_areas, strict=True)]
    return np.hstack([top_left, top_left + sizes]), np.array(areas, float)


def _photos(folder: Path, content: _Json) -> list[Photo]:
    category = _keypoint_category(content["categories"])
    layout = _layout(category)
    people_by_image = defaultdict(list)
    for person in content["annotations"]:
        if person["category_id"] == category["id"]:
            people_by_image[person["image_id"]].append(person)

    # For speed, the people of all photos are converted at once, and each photo takes its rows.
    people = [person for image in content["images"] for person in people_by_image[image["id"]]]
    keypoints = _keypoints(people, layout)
    boxes, areas = _boxes_and_areas(people)
    crowds = np.array([bool(person.get("iscrowd")) for person in people], bool)

    photos = []
    start = 0
    for image in content["images"]:
        rows = slice(start, start + len(people_by_image[image["id"]]))
        photo = Photo(
            path=folder / image["file_name"],
            keypoints=keypoints[rows],
            boxes=boxes[rows],
            areas=areas[rows],
            crowds=crowds[rows],
            height=image["height"],
        )
        photos.append(photo)
        start = rows.stop
    return photos


def _select_part(photos: list[Photo], part: str) -> list[Photo]:
    if part == "all" or len(photos) <= 1:
        return photos
    stride = max(_VALIDATION_STRIDE, len(photos) // _MAX_VALIDATION_PHOTOS)
    if part == "validation":
        return photos[::stride]
    return [photo for index, photo in enumerate(photos) if index % stride != 0]


def read_coco(
    images: str | os.PathLike[str],
    annotations: str | os.PathLike[str] | None = None,
    part: str = "all",
) -> list[Photo]:
    """The photos of a folder. Keypoints are matched to ``coco17`` by name.

    Args:
        annotations: The JSON file; by default the folder's name with ``.json`` added.
        part: ``"all"``, or ``"validation"`` for every twelfth photo or about 500 of a large set,
            or ``"train"`` for the others.
    """
    check_part(part)
    path = Path(annotations or f"{Path(images)}.json")
    with reading(path):
        try:
            photos = _photos(Path(images), json.loads(path.read_bytes()))
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"it is not in COCO's keypoint format ({error!r})") from error

    missing = [photo.path for photo in photos if not photo.path.is_file()]
    if missing:
        raise ValueError(
            f"{path} names {len(missing):,} files that are missing, first {missing[0]}"
        )

    photos = _select_part(photos, part)
    if not any(photo.keypoint_counts.any() for photo in photos):
        raise ValueError(f"{path} has no labelled person for the part {part!r}")
    return photos
