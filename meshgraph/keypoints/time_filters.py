"""Filters along time, which is the first axis."""

import numpy as np
from scipy import ndimage


def fill_gaps(values: np.ndarray, longest: float = np.inf) -> np.ndarray:
    """Replaces NaN by interpolating, and at the ends by holding, in gaps of up to ``longest``
    frames.
    """
    columns, time = values.reshape(len(values), -1).copy(), np.arange(len(values))
    for column in columns.T:
        known = np.flatnonzero(~np.isnan(column))
        if 0 < len(known) < len(column):
            edges = np.concatenate([[-1], known, [len(column)]])
            short = np.diff(edges)[np.searchsorted(known, time)] - 1 <= longest
            column[short] = np.interp(time[short], known, column[known])
    return columns.reshape(values.shape)


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian filter of ``sigma`` frames that keeps a steady trend at the ends."""
    if sigma < 0.1:
        return values
    reach = min(int(4 * sigma) + 1, len(values) - 1)
    padded = np.pad(
        values, [(reach, reach)] + [(0, 0)] * (values.ndim - 1), "reflect", reflect_type="odd"
    )
    return ndimage.gaussian_filter1d(padded, sigma, 0, mode="nearest")[reach : reach + len(values)]


def smooth_motion(points: np.ndarray, fps: float, strength: float = 1.0) -> np.ndarray:
    """Removes jitter from points ``[T, J, 3]`` in metres, without delay and keeping fast moves.

    A point that leaps away and back within two frames is an error and is replaced. Then each point
    is filtered strongly while it moves slowly, and lightly from 1.5 m/s up.
    """
    if strength <= 0 or len(points) < 3:
        return points

    def lowpass(seconds: float) -> np.ndarray:
        once = blur(points, seconds * fps * strength)
        # A second pass gives peaks back.
        return once + blur(points - once, seconds * fps * strength)

    median = ndimage.median_filter(points, size=(5, 1, 1), mode="nearest")
    pace = ndimage.median_filter(
        np.linalg.norm(np.gradient(points, axis=0), axis=-1), size=(11, 1), mode="nearest"
    )
    leaps = np.linalg.norm(points - median, axis=-1) > 0.1 + 2 * pace
    points = np.where(leaps[..., None], median, points)
    light, heavy = lowpass(0.03), lowpass(0.12)
    speed = np.linalg.norm(np.gradient(lowpass(0.05), axis=0), axis=-1, keepdims=True) * fps
    fast = np.clip(
        blur(ndimage.maximum_filter1d(speed, int(0.2 * fps) | 1, 0), 0.05 * fps) / 1.5, 0, 1
    )
    return heavy + fast**2 * (light - heavy)
