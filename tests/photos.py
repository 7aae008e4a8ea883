"""Pictures and labelled folders that the tests draw from the bundled body."""

import functools
import json

import numpy as np
import pytest
from PIL import Image

from examples.lift_keypoints import walking_keypoints
from examples.walking_film import to_pixels, walking_frames
from meshgraph.graphs import Skeleton

pytest.importorskip("timm")


@functools.cache
def film():
    """The walk's 90 frames, and their true keypoints ``[90, 17, 2]``."""
    return list(walking_frames()), to_pixels(walking_keypoints())[..., :2].numpy()


def box_of(points):
    return np.concatenate([points.min(0) - 20, points.max(0) + 20])


def two_people(first, second):
    """The left half of one frame, and the right half of another."""
    frames = film()[0]
    return Image.fromarray(
        np.hstack([np.asarray(frames[first])[:, :320], np.asarray(frames[second])[:, 320:]])
    )


def write_coco(folder, count=4):
    """Each photo also has a box at its top left corner that nobody labelled."""
    folder.mkdir(parents=True)
    images, people = [], []
    for number in range(count):
        frame, points = (x[20 * number] for x in film())
        frame.save(folder / f"{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 640, "height": 360})
        box, common = box_of(points), {"image_id": number, "category_id": 1}
        keypoints = np.pad(points, ((0, 0), (0, 1)), constant_values=2).ravel().tolist()
        people.append(
            common
            | {"keypoints": keypoints, "bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]}
        )
        people.append(common | {"keypoints": [0] * 51, "bbox": [0, 0, 60, 90], "iscrowd": 0})
    kind = {"id": 1, "name": "person", "keypoints": Skeleton.named("coco17").names}
    folder.with_suffix(".json").write_text(
        json.dumps({"images": images, "annotations": people, "categories": [kind]})
    )
    return folder
