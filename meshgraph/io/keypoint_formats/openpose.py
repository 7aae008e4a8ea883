"""OpenPose's JSON, which has a file for each frame."""

import json
import os
from typing import Any

import numpy as np

from meshgraph.graphs import Skeleton
from meshgraph.io.atomic import atomic_path
from meshgraph.io.keypoint_formats.detections import Detections, pose_from_triples

_USUAL_LAYOUTS = ("coco18", "halpe26")


def parse_frame(content: dict[str, Any]) -> Detections:
    """``{"people": [{"pose_keypoints_2d": [x, y, confidence, ...]}, ...]}``."""
    poses = [_parse_person(person) for person in content["people"]]
    return Detections(poses, frames=[0] * len(poses), num_frames=1, usual_layouts=_USUAL_LAYOUTS)


def _parse_person(person: dict[str, Any]) -> np.ndarray:
    if "pose_keypoints_2d" in person:
        return pose_from_triples(person["pose_keypoints_2d"])
    return pose_from_triples(person["pose_keypoints"])  # its name in early versions


def write_openpose(path: str | os.PathLike[str], people: np.ndarray) -> None:
    """Writes one frame's ``people`` ``[P, 17, 3]`` in OpenPose's 18-joint COCO layout."""
    poses = Skeleton.named("coco17").convert(people.astype(float), "coco18", confidence=True)
    entries = [_person_entry(pose) for pose in np.nan_to_num(poses)]
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"version": 1.3, "people": entries}))


def _person_entry(pose: np.ndarray) -> dict[str, list[float]]:
    """With every key that OpenPose writes, since programs that read its files expect them."""
    return {
        "person_id": [-1],
        "pose_keypoints_2d": pose.round(3).ravel().tolist(),
        "face_keypoints_2d": [],
        "hand_left_keypoints_2d": [],
        "hand_right_keypoints_2d": [],
        "pose_keypoints_3d": [],
        "face_keypoints_3d": [],
        "hand_left_keypoints_3d": [],
        "hand_right_keypoints_3d": [],
    }
