"""Puts lifted poses into a world: root motion from the 2D track, Y up, and feet on the floor."""

import numpy as np
from scipy.ndimage import percentile_filter
from scipy.spatial.transform import Rotation

from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.keypoints.time_filters import blur_in_time, fill_gaps, smooth_motion

_H36M = Skeleton.named("h36m17")
_LIMBS = [_H36M.index(name) for name in LIMB_JOINTS]
_ANKLES = [_H36M.index("left_ankle"), _H36M.index("right_ankle")]
_KNEES = [_H36M.index("left_knee"), _H36M.index("right_knee")]
_PELVIS = _H36M.index("pelvis")
_THORAX = _H36M.index("thorax")
_Y, _Z = 1, 2  # along the last axis of an array of points

_SCALE_BLUR_SECONDS = 0.3  # apparent size is a noisy cue for depth

# A person stands if the straight line from ankles to thorax is long enough and rises far enough.
# Both are fractions of the length of the path through ankles, knees, pelvis and thorax.
_STANDING_STRAIGHTNESS = 0.95
_STANDING_RISE = 0.7
_MIN_STANDING_FRACTION = 0.1  # of the clip's frames, to estimate the camera's pitch

_FLOOR_WINDOW_SECONDS = 1.5
_FLOOR_PERCENTILE = 20
_ANKLE_HEIGHT = 0.08  # metres


def _centre_and_variance(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean ``[T, 2]`` and variance ``[T]`` of points ``[T, J, 2]``.

    The weights ``[T, J, 1]`` sum to 1 in each frame.
    """
    centre = (weights * points).sum(1)
    variance = (weights * (points - centre[:, None]) ** 2).sum((1, 2))
    return centre, variance


def root_track(
    joints: np.ndarray, keypoints: np.ndarray, fps: float, distance: float, smoothing: float
) -> np.ndarray:
    """The pelvis ``[T, 3]`` in camera axes, from where and how large the person appears.

    The camera's intrinsics are unknown, so the person's median position is assumed to be on the
    optical axis, ``distance`` metres away. That scales only the movement in depth.

    Args:
        joints: ``[T, 17, 3]``, NaN where there is no pose.
        keypoints: ``[T, 17, 3]``, in the same layout.
    """
    xy, confidence = keypoints[:, _LIMBS, :2], keypoints[:, _LIMBS, 2:]
    visible = confidence > 0
    weights = visible / np.maximum(visible.sum(1, keepdims=True), 1)
    pixels = np.where(visible, xy, 0)

    # The limb joints' perspective projection, in metres on the plane through the pelvis.
    limbs = joints[:, _LIMBS]
    limbs_xy, limbs_z = limbs[..., :2], limbs[..., 2:]
    depths = np.maximum(distance + limbs_z, distance / 4)  # stays in front of the camera
    projected = limbs_xy * distance / depths

    # The scale and shift that align the projection with the keypoints.
    centre, variance = _centre_and_variance(projected, weights)
    pixel_centre, pixel_variance = _centre_and_variance(pixels, weights)
    metres_per_pixel = np.sqrt(variance / np.where(pixel_variance > 0, pixel_variance, np.nan))
    pelvis_pixels = fill_gaps(pixel_centre - centre / metres_per_pixel[:, None])

    log_scale = fill_gaps(np.log(metres_per_pixel))
    scale = np.exp(blur_in_time(log_scale, _SCALE_BLUR_SECONDS * fps * smoothing))
    pelvis_xy = (pelvis_pixels - np.median(pelvis_pixels, 0)) * scale[:, None]
    pelvis_z = distance * (scale / np.median(scale) - 1)
    pelvis = np.column_stack([pelvis_xy, pelvis_z])
    return smooth_motion(pelvis[:, None], fps, smoothing)[:, 0]


def _camera_pitch(joints: np.ndarray) -> float:
    """How far the camera looks down in radians, from the frames in which the person stands."""
    ankles = joints[:, _ANKLES].mean(1)
    knees = joints[:, _KNEES].mean(1)
    thorax = joints[:, _THORAX]
    path = [ankles, knees, joints[:, _PELVIS], thorax]
    path_length = np.linalg.norm(np.diff(path, axis=0), axis=-1).sum(0)

    up = thorax - ankles
    is_straight = np.linalg.norm(up, axis=1) > _STANDING_STRAIGHTNESS * path_length
    is_upright = up[:, _Y] > _STANDING_RISE * path_length
    standing = is_straight & is_upright
    if standing.mean() <= _MIN_STANDING_FRACTION:
        return 0.0
    return float(np.median(np.arctan2(up[standing, _Z], up[standing, _Y])))


def to_world(joints: np.ndarray, root: np.ndarray, fps: float) -> np.ndarray:
    """Joints ``[T, 17, 3]`` with Y up and the floor at 0. The camera is on the +Z side.

    Errors in depth, zooms and pans would all show as height. So the floor is where the lowest joint
    has been during the surrounding seconds, which keeps a jump and flattens a staircase.
    """
    y_up = (joints + root[:, None]) * [1, -1, -1]  # camera axes have y down and z away
    levelling = Rotation.from_euler("x", -_camera_pitch(y_up)).as_matrix()
    world = y_up @ levelling.T

    window = int(_FLOOR_WINDOW_SECONDS * fps) | 1  # an odd number of frames
    lowest_height = world[..., _Y].min(1)
    ankle_level = percentile_filter(lowest_height, _FLOOR_PERCENTILE, window, mode="nearest")
    floor = blur_in_time(ankle_level, sigma=window / 8) - _ANKLE_HEIGHT
    world[..., _Y] -= floor[:, None]

    start_x, _, start_z = world[0, _PELVIS]
    return world - [start_x, 0, start_z]
