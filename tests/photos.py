"""Pictures and labelled folders that the tests draw from the bundled body."""

import functools
import json
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from examples.lift_keypoints import walking_keypoints
from examples.walking_film import to_pixels, walking_frames
from meshgraph.graphs import Skeleton

pytest.importorskip("timm")

_WIDTH = 640
_HEIGHT = 360
_FRAMES_BETWEEN_PHOTOS = 20


class Film(NamedTuple):
    frames: list[Image.Image]
    keypoints: np.ndarray
    """``[T, 17, 2]``: the true pixels."""


@functools.cache
def film():
    """The 90 frames of a walk from left to right."""
    keypoints = to_pixels(walking_keypoints())[..., :2].numpy()
    return Film(list(walking_frames()), keypoints)


def box_of(points):
    """x0, y0, x1, y1, with 20 pixels to spare on each side."""
    return np.concatenate([points.min(0) - 20, points.max(0) + 20])


def two_people(first, second):
    """The left half of one frame, and the right half of another."""
    left = np.asarray(film().frames[first])[:, : _WIDTH // 2]
    right = np.asarray(film().frames[second])[:, _WIDTH // 2 :]
    return Image.fromarray(np.hstack([left, right]))


def _annotations(image_id, points):
    """The walker, and a box at the top left corner that nobody labelled."""
    box = box_of(points)
    visible = np.pad(points, ((0, 0), (0, 1)), constant_values=2)
    walker = {
        "keypoints": visible.ravel().tolist(),
        "bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()],
    }
    unlabelled = {"keypoints": [0] * 51, "bbox": [0, 0, 60, 90], "iscrowd": 0}
    return [person | {"image_id": image_id, "category_id": 1} for person in (walker, unlabelled)]


def write_coco(folder, count=4):
    """Writes frames of the film into ``folder``, and their COCO file beside it."""
    folder.mkdir(parents=True)
    images = []
    annotations = []
    for number in range(count):
        frame = _FRAMES_BETWEEN_PHOTOS * number
        name = f"{number}.jpg"
        film().frames[frame].save(folder / name)
        images.append({"id": number, "file_name": name, "width": _WIDTH, "height": _HEIGHT})
        annotations += _annotations(number, film().keypoints[frame])

    category = {"id": 1, "name": "person", "keypoints": Skeleton.named("coco17").names}
    labels = {"images": images, "annotations": annotations, "categories": [category]}
    folder.with_suffix(".json").write_text(json.dumps(labels))
    return folder
