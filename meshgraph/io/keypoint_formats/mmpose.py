"""MMPose's JSON, for a picture or a video, with or without its ``meta_info``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from meshgraph.io.keypoint_formats.detections import Detections, with_confidence
from meshgraph.io.keypoint_formats.timeline import LabelledPose, arrange_by_label

_USUAL_LAYOUTS = ("coco17", "halpe26")


def parse_with_meta_info(content: dict[str, Any]) -> Detections:
    """``{"meta_info": {...}, "instance_info": frames or instances}``."""
    name_of_joint = content.get("meta_info", {}).get("keypoint_id2name", {})
    match content["instance_info"]:
        case [{"instances": _}, *_] as frames:
            return parse_frames(frames, name_of_joint)
        case instances:
            return parse_instances(instances, name_of_joint)


def parse_instances(instances: list[Any], name_of_joint: Mapping[str, str] = {}) -> Detections:
    """A picture's ``[{"keypoints": [[x, y], ...], "keypoint_scores": [...]}, ...]``."""
    return parse_frames([{"frame_id": 0, "instances": instances}], name_of_joint)


def parse_frames(frames: list[Any], name_of_joint: Mapping[str, str] = {}) -> Detections:
    """A video's ``[{"frame_id": 1, "instances": instances}, ...]``.

    Args:
        name_of_joint: Such as ``{"0": "nose", "1": "left_eye"}``.
    """
    poses = []
    for frame in frames:
        for instance in frame["instances"]:
            poses.append(LabelledPose(frame["frame_id"], _parse_pose(instance)))

    joint_names = [str(name_of_joint[number]) for number in sorted(name_of_joint, key=int)]
    labels = [frame["frame_id"] for frame in frames]
    return arrange_by_label(poses, labels, joint_names, _USUAL_LAYOUTS)


def _parse_pose(instance: dict[str, Any]) -> np.ndarray:
    points = np.array(instance["keypoints"], float, ndmin=2)
    if points.shape[-1] != 2:
        raise ValueError(
            "it holds 3D keypoints, and lifting starts from 2D ones; use a 2D detector's output"
        )
    if "keypoint_scores" not in instance:
        return with_confidence(points)
    confidence = np.array(instance["keypoint_scores"], float).ravel()
    return np.column_stack([points, confidence])
