"""From one person's 2D track to their motion in 3D."""

import math
from typing import NamedTuple

import numpy as np

from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.keypoints.sides import swapped_frames
from meshgraph.keypoints.time_filters import fill_gaps, smooth_motion
from meshgraph.models import Lifter
from meshgraph.pipelines.lifting import FEWEST_LIMB_JOINTS, lift, load_lifter
from meshgraph.pipelines.placement import root_track, to_world

_BRIDGED_SECONDS = 0.25  # a joint that is missing for longer is left to the lifter
_DOUBTFUL = 0.2  # of the median confidence: below it, a detector is guessing
_LIMBS = (("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle"))


class Motion(NamedTuple):
    """Every frame of a clip, in the layout ``h36m17`` and in metres."""

    joints: np.ndarray
    """``[T, 17, 3]`` in camera axes, with the pelvis at 0."""
    world: np.ndarray
    """``[T, 17, 3]`` with root motion, Y up and the floor at 0."""
    found: np.ndarray
    """``[T]``: whether the frame had enough keypoints. The others are interpolated."""
    fps: float


def _bridge(track: np.ndarray, fps: float) -> np.ndarray:
    """Drops doubtful keypoints, and interpolates over short gaps."""
    confidence = np.nan_to_num(track[..., 2:])
    usual = np.median(confidence[confidence > 0]) if (confidence > 0).any() else 1.0
    points = fill_gaps(
        np.where(confidence > _DOUBTFUL * usual, track[..., :2], np.nan), _BRIDGED_SECONDS * fps
    )
    return np.concatenate([points, np.isfinite(points).all(-1, keepdims=True)], -1)


def _untangle(track: np.ndarray, layout: Skeleton, fps: float) -> np.ndarray:
    """Exchanges the arms, or the legs, in short runs of frames where they jump across."""
    track, points = track.copy(), np.where(track[..., 2:] > 0, track[..., :2], np.nan)
    extent = np.fmax.reduce(points, 1) - np.fmin.reduce(points, 1)
    sizes = np.linalg.norm(extent, axis=-1)
    for limb in _LIMBS if (sizes > 0).any() else ():
        left, right = (
            [layout.index(f"{side}_{joint}") for joint in limb] for side in ("left", "right")
        )
        wrong = swapped_frames(
            points[:, left], points[:, right], np.median(sizes[sizes > 0]) / 4, fps
        )
        frames = np.flatnonzero(wrong)[:, None]
        track[frames, left + right] = track[frames, right + left]
    return track


def check_settings(fps: float, distance: float, smoothing: float) -> None:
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
    model: Lifter | None = None,
) -> Motion:
    """Lifts keypoints ``[T, J, 3]``, fills gaps, smooths, and recovers root motion.

    Args:
        distance: The person's usual distance from the camera in metres. It scales motion in depth.
        smoothing: 0 for none.
    """
    check_settings(fps, distance, smoothing)
    if track.ndim != 3 or track.shape[-1] != 3:
        raise ValueError(
            f"expected keypoints of shape [frames, joints, 3], got {list(track.shape)}"
        )
    lifter, layout = load_lifter(model), Skeleton.named(skeleton)
    has_limbs = set(LIMB_JOINTS) <= set(layout.names)
    keypoints = _bridge(_untangle(track, layout, fps) if smoothing and has_limbs else track, fps)
    if lifter.skeleton != Skeleton.named("h36m17"):
        raise ValueError("wrong skeleton: an animation needs a lifter that was trained for h36m17")
    raw = lift(keypoints, layout, lifter).astype(np.float64)
    lifted = np.isfinite(raw).all((1, 2))
    if not lifted.any():
        raise ValueError(f"no frame shows {FEWEST_LIMB_JOINTS} of the person's twelve limb joints")
    joints = smooth_motion(fill_gaps(raw), fps, smoothing)
    root = root_track(
        raw, layout.convert(keypoints, "h36m17", confidence=True), fps, distance, smoothing
    )
    if not np.isfinite(root).all():
        raise ValueError("the person's limb joints all lie on one point")
    return Motion(joints, to_world(joints, root, fps), lifted & (track[..., 2] > 0).any(1), fps)
