"""From one person's 2D track to their motion in 3D."""

import math
from typing import NamedTuple

import numpy as np

from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.keypoints.sides import swapped_frames
from meshgraph.keypoints.time_filters import fill_gaps, smooth_motion
from meshgraph.pipelines.lifter_protocol import PoseLifter
from meshgraph.pipelines.lifting import FEWEST_LIMB_JOINTS, lift, load_lifter
from meshgraph.pipelines.placement import root_track, to_world

_MAX_GAP_SECONDS = 0.25  # a joint that is missing for longer is left to the lifter
_MIN_RELATIVE_CONFIDENCE = 0.2  # times the median confidence; keypoints below it are dropped
_ARM = ("shoulder", "elbow", "wrist")
_LEG = ("hip", "knee", "ankle")


class Motion(NamedTuple):
    """Every frame of a clip, in the layout ``h36m17`` and in metres."""

    joints: np.ndarray
    """``[T, 17, 3]`` in camera axes, with the pelvis at 0."""
    world: np.ndarray
    """``[T, 17, 3]`` with root motion, Y up and the floor at 0."""
    found: np.ndarray
    """``[T]``: whether the frame had enough keypoints. The others are interpolated."""
    fps: float


def _fill_short_gaps(track: np.ndarray, fps: float) -> np.ndarray:
    """Drops doubtful keypoints, and interpolates over short gaps. Confidences become 0 or 1."""
    xy = track[..., :2]
    confidence = np.nan_to_num(track[..., 2:])
    positive = confidence[confidence > 0]
    median_confidence = np.median(positive) if len(positive) else 1.0
    trusted = confidence > _MIN_RELATIVE_CONFIDENCE * median_confidence

    points = np.where(trusted, xy, np.nan)
    points = fill_gaps(points, _MAX_GAP_SECONDS * fps)
    present = np.isfinite(points).all(-1, keepdims=True)
    return np.concatenate([points, present], -1)


def _undo_side_swaps(track: np.ndarray, layout: Skeleton, fps: float) -> np.ndarray:
    """Swaps left and right back, for arms or legs that a detector confused for a few frames."""
    xy, confidence = track[..., :2], track[..., 2:]
    points = np.where(confidence > 0, xy, np.nan)
    box_sizes = np.fmax.reduce(points, axis=1) - np.fmin.reduce(points, axis=1)  # these skip NaN
    diagonals = np.linalg.norm(box_sizes, axis=-1)
    diagonals = diagonals[diagonals > 0]
    if not len(diagonals):
        return track
    body_size = np.median(diagonals) / 4  # about a torso's length

    repaired = track.copy()
    for limb in (_ARM, _LEG):
        left = [layout.index(f"left_{joint}") for joint in limb]
        right = [layout.index(f"right_{joint}") for joint in limb]
        swapped = swapped_frames(points[:, left], points[:, right], body_size, fps)
        frames = np.flatnonzero(swapped)[:, None]
        repaired[frames, left + right] = track[frames, right + left]
    return repaired


def check_settings(fps: float, distance: float, smoothing: float) -> None:
    """Raises if :func:`lift_track` cannot work with these."""
    if not (0 < fps <= 10_000 and 0 < distance < math.inf and 0 <= smoothing <= 100):
        raise ValueError(
            "fps must be above 0 and at most 10,000, distance positive, "
            f"and smoothing from 0 to 100; got {fps}, {distance} and {smoothing}"
        )


def lift_track(
    track: np.ndarray,
    skeleton: str | Skeleton = "coco17",
    fps: float = 30.0,
    distance: float = 5.0,
    smoothing: float = 1.0,
    model: PoseLifter | None = None,
) -> Motion:
    """Lifts keypoints ``[T, J, 3]``, fills gaps, smooths, and recovers root motion.

    Args:
        distance: The person's usual distance from the camera in metres. It scales motion in depth.
        smoothing: 0 for none.
        model: A lifter for ``h36m17``, in place of the bundled one.
    """
    check_settings(fps, distance, smoothing)
    if track.ndim != 3 or track.shape[-1] != 3:
        raise ValueError(
            f"expected keypoints of shape [frames, joints, 3], got {list(track.shape)}"
        )
    lifter = load_lifter(model)
    layout = Skeleton.named(skeleton)
    if lifter.skeleton != Skeleton.named("h36m17"):
        raise ValueError("wrong skeleton: an animation needs a lifter that was trained for h36m17")

    keypoints = track
    has_limbs = set(LIMB_JOINTS) <= set(layout.names)
    if smoothing and has_limbs:
        keypoints = _undo_side_swaps(keypoints, layout, fps)
    keypoints = _fill_short_gaps(keypoints, fps)

    raw_joints = lift(keypoints, layout, lifter).astype(np.float64)
    is_lifted = np.isfinite(raw_joints).all((1, 2))
    if not is_lifted.any():
        raise ValueError(f"no frame shows {FEWEST_LIMB_JOINTS} of the person's twelve limb joints")
    joints = smooth_motion(fill_gaps(raw_joints), fps, smoothing)

    h36m_keypoints = layout.convert(keypoints, "h36m17", confidence=True)
    root = root_track(raw_joints, h36m_keypoints, fps, distance, smoothing)
    if not np.isfinite(root).all():
        raise ValueError("the person's limb joints all lie on one point")

    confidence = track[..., 2]
    is_detected = (confidence > 0).any(1)
    world = to_world(joints, root, fps)
    return Motion(joints=joints, world=world, found=is_lifted & is_detected, fps=fps)
