"""Heels and toes for the people of a COCO folder, in a JSON file of their own."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from meshgraph.datasets.coco import Photo
from meshgraph.io.atomic import atomic_path
from meshgraph.io.files import reading

FEET = (
    "left_big_toe",
    "left_small_toe",
    "left_heel",
    "right_big_toe",
    "right_small_toe",
    "right_heel",
)


def photo_key(photo: Photo) -> str:
    """The names of the photo's folder and file, which do not change when the folder is moved."""
    return f"{photo.path.parent.name}/{photo.path.name}"


def unlabelled_feet(photo: Photo) -> np.ndarray:
    """Zeros ``[P, 6, 3]``."""
    return np.zeros((len(photo.boxes), len(FEET), 3))


def write_feet(path: str | os.PathLike[str], feet: Mapping[str, np.ndarray]) -> None:
    """Writes ``[P, 6, 3]`` for each :func:`photo_key`: x, y, and above 0 if labelled."""
    rounded = {key: points.round(2).tolist() for key, points in feet.items()}
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(rounded))


def read_feet(path: str | os.PathLike[str], photos: Sequence[Photo]) -> list[np.ndarray]:
    """``[P, 6, 3]`` for each photo, with zeros for those that the file does not name."""
    with reading(Path(path)):
        stored = json.loads(Path(path).read_bytes())
        if not isinstance(stored, dict) or not any(photo_key(photo) in stored for photo in photos):
            raise ValueError("it has feet for none of the photos")

        feet = []
        for photo in photos:
            blank = unlabelled_feet(photo)
            points = np.array(stored.get(photo_key(photo), blank), float)
            if points.shape != blank.shape or not np.isfinite(points).all():
                raise ValueError(
                    f"the feet of {photo_key(photo)} must be finite and have shape "
                    f"{list(blank.shape)}, got {list(points.shape)}"
                )
            feet.append(points)
    return feet
