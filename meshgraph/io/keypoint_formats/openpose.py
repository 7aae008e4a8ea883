"""Writes keypoints as OpenPose does."""

import json
import os

import numpy as np

from meshgraph.graphs import Skeleton
from meshgraph.io.atomic import atomic_path

_UNUSED = [
    f"{part}_keypoints_{kind}"
    for kind in ("2d", "3d")
    for part in ("pose", "face", "hand_left", "hand_right")
]


def write_openpose(path: str | os.PathLike[str], people: np.ndarray) -> None:
    """Writes one frame's ``people`` ``[P, 17, 3]`` in OpenPose's 18-joint COCO layout."""
    poses = np.nan_to_num(Skeleton.named("coco17").convert(people.astype(float), "coco18", True))
    entries = [
        {
            "person_id": [-1],
            **dict.fromkeys(_UNUSED, ()),
            "pose_keypoints_2d": pose.round(3).ravel().tolist(),
        }
        for pose in poses
    ]
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"version": 1.3, "people": entries}))
