"""What the reader of each keypoint format returns, and the forms in which files hold a pose."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Detections(NamedTuple):
    """Every pose in a clip, in any order, before people are tracked."""

    poses: Sequence[np.ndarray] | np.ndarray
    """``[J, 3]`` for each detected person: x, y and confidence."""
    frames: Sequence[int] | np.ndarray
    """The frame of each pose, from 0."""
    num_frames: int
    """The clip's length, empty frames included."""
    joint_names: Sequence[str] = ()
    """Empty unless the file names the joints."""
    usual_layouts: Sequence[str] = ()
    """The layouts to assume for this format, unless the poses contradict them."""


def with_confidence(points: np.ndarray) -> np.ndarray:
    """``[..., J, 2 or 3] -> [..., J, 3]``.

    Without confidence, a point at exactly 0, 0 is missing.
    """
    if points.shape[-1] == 2:
        is_present = points.any(axis=-1, keepdims=True)
        return np.concatenate([points, is_present], axis=-1)
    return points


def pose_from_triples(values: Sequence[float]) -> np.ndarray:
    """``[J, 3]``, from a flat list of each joint's x, y and confidence."""
    points = np.array(values, float)
    if points.size % 3:
        raise ValueError(f"a person has {points.size} numbers, which are not x, y and confidence")
    return points.reshape(-1, 3)
