"""Filters along time, which is the first axis."""

import numpy as np
from scipy import ndimage

_MIN_SIGMA = 0.1  # frames; a narrower Gaussian changes nothing
_GAUSSIAN_TRUNCATE = 4  # sigmas: the default of SciPy's gaussian_filter1d

# A point is an outlier if it is farther from its running median than _OUTLIER_DISTANCE plus
# _OUTLIER_STEPS times its median step, the distance that it moves in a frame.
_OUTLIER_WINDOW = 5  # frames
_OUTLIER_DISTANCE = 0.1  # metres
_OUTLIER_STEPS = 2
_STEP_WINDOW = 11  # frames over which the median step is taken

# In seconds:
_LIGHT_SIGMA = 0.03
_HEAVY_SIGMA = 0.12
_SPEED_SIGMA = 0.05
_SPEED_WINDOW = 0.2

_FAST_SPEED = 1.5  # metres a second, from which only the light filter is used


def fill_gaps(values: np.ndarray, longest: float = np.inf) -> np.ndarray:
    """Replaces NaN by interpolating, and at the ends by holding the nearest value.

    Args:
        values: ``[T, ...]``.
        longest: A gap of more frames than this stays NaN.
    """
    frames = np.arange(len(values))
    columns = values.reshape(len(values), -1).copy()
    for column in columns.T:
        known = np.flatnonzero(~np.isnan(column))
        if len(known) in (0, len(column)):
            continue

        # A gap, which may be empty, lies before each known frame and after the last.
        gap_lengths = np.diff(np.concatenate([[-1], known, [len(column)]])) - 1
        gap_of_frame = np.searchsorted(known, frames)
        fill = gap_lengths[gap_of_frame] <= longest
        column[fill] = np.interp(frames[fill], known, column[known])
    return columns.reshape(values.shape)


def blur_in_time(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian filter of ``sigma`` frames that keeps a steady trend at the ends."""
    if sigma < _MIN_SIGMA:
        return values

    margin = min(int(_GAUSSIAN_TRUNCATE * sigma) + 1, len(values) - 1)
    pad_width = [(0, 0)] * values.ndim
    pad_width[0] = (margin, margin)
    padded = np.pad(values, pad_width, mode="reflect", reflect_type="odd")

    blurred = ndimage.gaussian_filter1d(padded, sigma, axis=0, mode="nearest")
    return blurred[margin : margin + len(values)]


def _lowpass(values: np.ndarray, sigma: float) -> np.ndarray:
    """:func:`blur_in_time`, and a second pass over what it removed, to restore the peaks."""
    blurred = blur_in_time(values, sigma)
    return blurred + blur_in_time(values - blurred, sigma)


def _step_lengths(points: np.ndarray) -> np.ndarray:
    """``[T, J]``: how far each point moves in a frame."""
    return np.linalg.norm(np.gradient(points, axis=0), axis=-1)


def _replace_outliers(points: np.ndarray) -> np.ndarray:
    """Replaces a point that leaps away and back within two frames by the median around it."""
    median = ndimage.median_filter(points, size=(_OUTLIER_WINDOW, 1, 1), mode="nearest")
    steps = _step_lengths(points)
    median_step = ndimage.median_filter(steps, size=(_STEP_WINDOW, 1), mode="nearest")

    tolerance = _OUTLIER_DISTANCE + _OUTLIER_STEPS * median_step
    is_outlier = np.linalg.norm(points - median, axis=-1) > tolerance
    return np.where(is_outlier[..., None], median, points)


def _peak_speed(points: np.ndarray, fps: float, strength: float) -> np.ndarray:
    """``[T, J]``: each point's highest speed around each frame, smoothed, in metres a second."""
    speed = _step_lengths(_lowpass(points, _SPEED_SIGMA * fps * strength)) * fps
    window = int(_SPEED_WINDOW * fps) | 1  # odd, so that it is centred
    return blur_in_time(ndimage.maximum_filter1d(speed, window, axis=0), _SPEED_SIGMA * fps)


def smooth_motion(points: np.ndarray, fps: float, strength: float = 1.0) -> np.ndarray:
    """Removes jitter from points ``[T, J, 3]`` in metres, without delay and keeping fast moves.

    A point that leaps away and back within two frames is an error and is replaced. Then each point
    is filtered strongly while it moves slowly, and lightly from 1.5 m/s up.
    """
    if strength <= 0 or len(points) < 3:
        return points

    points = _replace_outliers(points)
    light = _lowpass(points, _LIGHT_SIGMA * fps * strength)
    heavy = _lowpass(points, _HEAVY_SIGMA * fps * strength)

    relative_speed = np.clip(_peak_speed(points, fps, strength) / _FAST_SPEED, 0, 1)
    light_weight = relative_speed[..., None] ** 2
    return heavy + light_weight * (light - heavy)
