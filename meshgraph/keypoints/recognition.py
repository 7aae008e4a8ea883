"""Tells which layout 2D keypoints are in, from their number, their names or where they lie."""

import re
from collections.abc import Sequence

import numpy as np

from meshgraph.graphs.layouts import LAYOUTS
from meshgraph.graphs.skeleton import Skeleton

# What other projects call our joints.
_ALIASES = {
    "root": "pelvis",
    "hip": "pelvis",
    "neck_base": "nose",
    "left_foot": "left_ankle",
    "right_foot": "right_ankle",
}

# In every layout that has them, each joint lies near the middle of its neighbours.
_NEIGHBOURS = {
    "pelvis": ["left_hip", "right_hip"],
    "neck": ["left_shoulder", "right_shoulder"],
    "thorax": ["left_shoulder", "right_shoulder"],
    "spine": ["pelvis", "thorax"],
    "head": ["nose"],
    "left_eye": ["nose"],
    "left_ear": ["nose"],
    "right_eye": ["nose"],
    "right_ear": ["nose"],
    "left_heel": ["left_ankle"],
    "left_big_toe": ["left_ankle"],
    "right_heel": ["right_ankle"],
    "right_big_toe": ["right_ankle"],
}

_MAX_ERROR = 0.45  # in radii of the pose: its joints' RMS distance from their centre
# A layout wins if every other one's error is this many times as large, plus the margin.
_RIVAL_FACTOR = 1.6
_RIVAL_MARGIN = 0.05
_MAX_POSES = 300  # more poses than this are subsampled


def layout_of_names(names: Sequence[str]) -> str | None:
    """The layout that lists these joints in this order, if any does."""
    normalised = tuple(re.sub(r"\W", "_", name.lower()) for name in names)
    translated = tuple(_ALIASES.get(name, name) for name in normalised)
    for layout in LAYOUTS:
        if Skeleton.named(layout).names in (normalised, translated):
            return layout
    return None


def _layout_error(poses: np.ndarray, skeleton: Skeleton) -> float:
    """How far joints are from their neighbours, in radii of the pose, if read as ``skeleton``.

    It is the mean over the worst third of the joints, or NaN if none can be checked.
    """
    xy, confidence = poses[..., :2], poses[..., 2:]
    missing = np.repeat(confidence <= 0, 2, axis=-1)
    points = np.ma.masked_where(missing, xy)
    radius = np.ma.sqrt(points.var(1).sum(-1))

    median_distances = []
    for joint, neighbours in _NEIGHBOURS.items():
        if not {joint, *neighbours} <= set(skeleton.names):
            continue
        middle = sum(points[:, skeleton.index(name)] for name in neighbours) / len(neighbours)
        offset = points[:, skeleton.index(joint)] - middle
        distances = np.ma.sqrt((offset**2).sum(-1)) / radius
        known_distances = distances.compressed()
        if len(known_distances):
            median_distances.append(float(np.median(known_distances)))

    if not median_distances:
        return float("nan")
    num_worst = len(median_distances) // 3 + 1
    return float(np.mean(sorted(median_distances)[-num_worst:]))


def _sample_complete_poses(poses: np.ndarray) -> np.ndarray:
    """An even sample of the half of the poses that show the most joints."""
    confidence = poses[..., 2]
    num_visible = (confidence > 0).sum(1)
    complete = poses[num_visible >= np.quantile(num_visible, 0.5)]
    step = len(complete) // _MAX_POSES + 1
    return complete[::step]


def _clear_winner(errors: dict[str, float]) -> str | None:
    """The layout that fits well, and much better than every other one."""
    for layout, error in errors.items():
        rivals = [errors[other] for other in errors if other != layout]
        threshold = _RIVAL_FACTOR * error + _RIVAL_MARGIN
        if error < _MAX_ERROR and all(rival > threshold for rival in rivals):
            return layout
    return None


def recognize_layout(poses: np.ndarray, expected: str | None = None) -> str:
    """The layout of ``poses`` ``[D, J, 3]``: x, y and confidence of ``D`` detections.

    Args:
        expected: The layout that the file's format usually has for this many joints. It is
            returned unless another layout fits clearly better.

    Raises:
        ValueError: If no layout fits, or the data do not decide between two.
    """
    num_joints = poses.shape[1]
    candidates = [layout for layout in LAYOUTS if len(Skeleton.named(layout)) == num_joints]
    if not candidates:
        raise ValueError(
            f"no known layout has {num_joints} joints; the layouts are {', '.join(LAYOUTS)}"
        )

    sample = _sample_complete_poses(poses)
    errors = {layout: _layout_error(sample, Skeleton.named(layout)) for layout in candidates}
    winner = _clear_winner(errors)
    if winner is not None:
        return winner

    if expected in errors:
        is_beaten = any(_RIVAL_FACTOR * error < errors[expected] for error in errors.values())
        if not is_beaten:
            return expected

    raise ValueError(
        f"cannot tell the layout of its {num_joints} joints; if it is {' or '.join(candidates)}, "
        "say so with --skeleton (skeleton= in Python)"
    )
