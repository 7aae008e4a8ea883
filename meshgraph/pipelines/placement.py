"""Puts lifted poses into a world: root motion from the 2D track, Y up, and feet on the floor."""

import numpy as np
from scipy.ndimage import percentile_filter
from scipy.spatial.transform import Rotation

from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.keypoints.time_filters import blur, fill_gaps, smooth_motion

_H36M = Skeleton.named("h36m17")
_LIMBS = [_H36M.index(name) for name in LIMB_JOINTS]
_ANKLES = [_H36M.index("left_ankle"), _H36M.index("right_ankle")]
_FLOOR_SECONDS = 1.5
ANKLE_HEIGHT = 0.08


def root_track(
    joints: np.ndarray, keypoints: np.ndarray, fps: float, distance: float, smoothing: float
) -> np.ndarray:
    """The pelvis ``[T, 3]`` in camera axes, from where and how large the person appears.

    Keypoints do not tell the lens, so it is taken to be the one that puts the person's median place
    on its axis and ``distance`` metres away. That scales movement in depth, and no other.

    Args:
        joints: ``[T, 17, 3]``, NaN where there is no pose.
        keypoints: ``[T, 17, 3]``, in the same layout.
    """
    joints, seen = joints[:, _LIMBS], keypoints[:, _LIMBS, 2:] > 0
    pixels, share = (
        np.where(seen, keypoints[:, _LIMBS, :2], 0),
        seen / np.maximum(seen.sum(1, keepdims=True), 1),
    )
    flat = joints[..., :2] * distance / np.maximum(distance + joints[..., 2:], distance / 4)
    centre, centre_pixel = (share * flat).sum(1), (share * pixels).sum(1)
    spreads = [
        (share * (x - c[:, None]) ** 2).sum((1, 2))
        for x, c in ((flat, centre), (pixels, centre_pixel))
    ]
    metres_per_pixel = np.sqrt(spreads[0] / np.where(spreads[1] > 0, spreads[1], np.nan))
    pelvis = fill_gaps(centre_pixel - centre / metres_per_pixel[:, None])
    # Size is a noisy cue.
    scale = np.exp(blur(fill_gaps(np.log(metres_per_pixel)), 0.3 * fps * smoothing))
    track = np.column_stack(
        [
            (pelvis - np.median(pelvis, 0)) * scale[:, None],
            distance * (scale / np.median(scale) - 1),
        ]
    )
    return smooth_motion(track[:, None], fps, smoothing)[:, 0]


def _camera_pitch(joints: np.ndarray) -> float:
    """How far the camera looks down, from the frames in which the person stands tall."""
    chain = [
        joints[:, _ANKLES].mean(1),
        joints[:, [_H36M.index("left_knee"), _H36M.index("right_knee")]].mean(1),
    ]
    chain += [joints[:, _H36M.index("pelvis")], joints[:, _H36M.index("thorax")]]
    up, length = chain[-1] - chain[0], np.linalg.norm(np.diff(chain, axis=0), axis=-1).sum(0)
    standing = (np.linalg.norm(up, axis=1) > 0.95 * length) & (up[:, 1] > 0.7 * length)
    return (
        float(np.median(np.arctan2(up[standing, 2], up[standing, 1])))
        if standing.mean() > 0.1
        else 0.0
    )


def to_world(joints: np.ndarray, root: np.ndarray, fps: float) -> np.ndarray:
    """Joints ``[T, 17, 3]`` with Y up and the floor at 0. The camera is on the +Z side.

    Errors in depth, zooms and pans would all show as height. So the floor is where the lowest joint
    has been during the surrounding seconds, which keeps a jump and flattens a staircase.
    """
    upright = (joints + root[:, None]) * [1, -1, -1]
    world = upright @ Rotation.from_euler("x", -_camera_pitch(upright)).as_matrix().T
    window = int(_FLOOR_SECONDS * fps) | 1
    lowest = percentile_filter(world[..., 1].min(1), 20, window, mode="nearest")
    world[..., 1] -= blur(lowest, window / 8)[:, None] - ANKLE_HEIGHT
    return world - [world[0, 0, 0], 0, world[0, 0, 2]]
