"""Follows people from frame to frame by their keypoints."""

import numpy as np
from scipy.optimize import linear_sum_assignment

_MEMORY = 90
_REACH, _REACH_PER_FRAME, _MOST_REACH = 0.6, 0.05, 2.0  # how far they may move, in body sizes
_COASTING = 10  # frames for which they are taken to keep their speed


def _boxes(poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre ``[D, 2]`` and diagonal ``[D]`` of the box around each pose's visible joints."""
    seen = poses[..., 2:] > 0
    low = np.where(seen, poses[..., :2], np.inf).min(1)
    high = np.where(seen, poses[..., :2], -np.inf).max(1)
    return (low + high) / 2, np.maximum(np.linalg.norm(high - low, axis=-1), 1e-9)


def _moves(old: np.ndarray, new: np.ndarray, apart: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of poses, the mean shift and distance of the joints that they share.

    Poses that share none are ``apart``.
    """
    both = (old[:, None, :, 2:] > 0) & (new[None, :, :, 2:] > 0)
    shifts = np.where(
        both.any(2, keepdims=True), new[None, ..., :2] - old[:, None, ..., :2], apart[:, :, None]
    )
    share = (both + 1e-12) / (both + 1e-12).sum(2, keepdims=True)
    return (shifts * share).sum(2), (np.linalg.norm(shifts, axis=-1) * share[..., 0]).sum(2)


def track_people(poses: np.ndarray, frames: np.ndarray, memory: int | None = None) -> np.ndarray:
    """Numbers each detection by its person, from 0 for the most prominent: large and long in view.

    Args:
        poses: ``[D, J, 3]``, finite, each with at least one joint whose confidence is above 0.
        frames: ``[D]``, in ascending order.
        memory: The frames for which a person who is out of sight is waited for. By default it is
            90, and a clip that never shows two people at once is taken to show one throughout.
    """
    if memory is None and np.diff(frames).all():
        return np.zeros(len(poses), int)
    (centres, sizes), speeds = _boxes(poses), np.zeros((len(poses), 2))
    people, ages = np.arange(len(poses)), np.ones(len(poses))  # named by their first detection
    latest = np.zeros(0, int)  # the last detection of each person who is waited for
    for now in np.split(np.arange(len(poses)), np.flatnonzero(np.diff(frames)) + 1):
        latest = latest[frames[now[0]] - frames[latest] <= (memory or _MEMORY)]
        gap = (frames[now[0]] - frames[latest])[:, None]
        drift, expected = speeds[latest] * np.minimum(gap, _COASTING), poses[latest]
        expected[..., :2] += drift[:, None]
        shift, distance = _moves(
            expected, poses[now], centres[now] - (centres[latest] + drift)[:, None]
        )
        cost = distance / np.maximum.outer(sizes[latest], sizes[now])
        allowed = cost < np.minimum(_REACH + _REACH_PER_FRAME * gap, _MOST_REACH)
        # Those seen just now and for long have the better claim: detectors split people at times.
        cost = cost + 0.02 * np.minimum(gap, _COASTING) + 0.2 / ages[latest, None]
        rows, columns = linear_sum_assignment(np.where(allowed, np.sqrt(cost), 2.0))
        rows, columns = rows[allowed[rows, columns]], columns[allowed[rows, columns]]
        old, new = latest[rows], now[columns]
        people[new], ages[new] = people[old], ages[old] + 1
        speeds[new] = 0.7 * speeds[old] + 0.3 * (drift[rows] + shift[rows, columns]) / gap[rows]
        latest = np.concatenate([np.delete(latest, rows), now])
    people = np.unique(people, return_inverse=True)[1]
    prominence = np.bincount(people, sizes**2 * (poses[..., 2] > 0).mean(1))
    return np.argsort(-prominence, kind="stable").argsort()[people]
