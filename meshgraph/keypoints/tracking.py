"""Follows people from frame to frame by their keypoints.

A track is a person's last detection. Each frame's detections are matched with the tracks, which are
extrapolated at constant velocity, and a detection that matches none starts a new person.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

_DEFAULT_MAX_GAP = 90  # frames
_COASTING_FRAMES = 10  # an unseen track is extrapolated for at most this many frames

# The gate: how far from where they are expected a person may turn up, in body sizes.
_GATE = 0.6
_GATE_PER_FRAME = 0.05
_MAX_GATE = 2.0

# Detectors split people at times, so recently seen and long-lived tracks are cheaper to match.
_COST_PER_UNSEEN_FRAME = 0.02
_NEW_TRACK_COST = 0.2
_OUTSIDE_GATE_COST = 2.0

# A track's velocity is an exponential moving average, with these weights.
_OLD_VELOCITY_WEIGHT = 0.7
_NEW_VELOCITY_WEIGHT = 0.3

_MIN_SIZE = 1e-9
_EPS = 1e-12


class _Boxes(NamedTuple):
    centres: np.ndarray  # [D, 2]
    sizes: np.ndarray  # [D]: their diagonals


def _is_visible(poses: np.ndarray) -> np.ndarray:
    """``[D, J, 1]``: which joints have a confidence above 0."""
    return poses[..., 2:] > 0


def _bounding_boxes(poses: np.ndarray) -> _Boxes:
    """The box around each pose's visible joints."""
    visible = _is_visible(poses)
    xy = poses[..., :2]
    low = np.where(visible, xy, np.inf).min(1)
    high = np.where(visible, xy, -np.inf).max(1)
    diagonal = np.linalg.norm(high - low, axis=-1)
    return _Boxes(centres=(low + high) / 2, sizes=np.maximum(diagonal, _MIN_SIZE))


def _compare_poses(
    old: np.ndarray, new: np.ndarray, centre_shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of poses, the mean shift ``[A, B, 2]`` and distance ``[A, B]`` of their joints.

    Args:
        old: ``[A, J, 3]``.
        new: ``[B, J, 3]``. Only joints that are visible in both poses count.
        centre_shift: ``[A, B, 2]``, the shift for a pair that has no such joint.
    """
    shared = _is_visible(old)[:, None] & _is_visible(new)[None]
    joint_shifts = new[None, ..., :2] - old[:, None, ..., :2]
    shifts = np.where(shared.any(2, keepdims=True), joint_shifts, centre_shift[:, :, None])

    weights = shared + _EPS
    weights = weights / weights.sum(2, keepdims=True)
    mean_shift = (shifts * weights).sum(2)
    mean_distance = (np.linalg.norm(shifts, axis=-1) * weights[..., 0]).sum(2)
    return mean_shift, mean_distance


def _match(
    distance: np.ndarray, gap: np.ndarray, hits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows (tracks) and columns (detections) of the cheapest matching.

    Args:
        distance: ``[A, B]``, in body sizes.
        gap: ``[A, 1]``, the frames since each track was seen.
        hits: ``[A, 1]``, how often it has been seen.
    """
    in_gate = distance < np.minimum(_GATE + _GATE_PER_FRAME * gap, _MAX_GATE)
    unseen_cost = _COST_PER_UNSEEN_FRAME * np.minimum(gap, _COASTING_FRAMES)
    cost = np.sqrt(distance + unseen_cost + _NEW_TRACK_COST / hits)

    rows, columns = linear_sum_assignment(np.where(in_gate, cost, _OUTSIDE_GATE_COST))
    matched = in_gate[rows, columns]
    return rows[matched], columns[matched]


def _first_detections(
    poses: np.ndarray, boxes: _Boxes, frames: np.ndarray, max_gap: int
) -> np.ndarray:
    """``[D]``: for each detection, the first detection of the same person."""
    centres, sizes = boxes
    first = np.arange(len(poses))
    hits = np.ones(len(poses))
    velocities = np.zeros((len(poses), 2))
    tracks = np.zeros(0, int)  # the index of each live track's last detection

    frame_starts = np.flatnonzero(np.diff(frames)) + 1
    for detections in np.split(np.arange(len(poses)), frame_starts):
        frame = frames[detections[0]]
        tracks = tracks[frame - frames[tracks] <= max_gap]
        gap = (frame - frames[tracks])[:, None]

        # Where each tracked person is expected now.
        drift = velocities[tracks] * np.minimum(gap, _COASTING_FRAMES)
        expected = poses[tracks]
        expected[..., :2] += drift[:, None]
        centre_shift = centres[detections] - (centres[tracks] + drift)[:, None]

        shift, distance = _compare_poses(expected, poses[detections], centre_shift)
        larger_size = np.maximum.outer(sizes[tracks], sizes[detections])
        rows, columns = _match(distance / larger_size, gap, hits[tracks, None])

        # A matched detection takes over its track.
        old, new = tracks[rows], detections[columns]
        first[new] = first[old]
        hits[new] = hits[old] + 1
        move = drift[rows] + shift[rows, columns]
        velocities[new] = _OLD_VELOCITY_WEIGHT * velocities[old]
        velocities[new] += _NEW_VELOCITY_WEIGHT * move / gap[rows]
        tracks = np.concatenate([np.delete(tracks, rows), detections])
    return first


def _number_by_prominence(poses: np.ndarray, sizes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Renumbers the people that ``labels`` ``[D]`` names, from 0 for the most prominent."""
    _, people = np.unique(labels, return_inverse=True)
    visible_fraction = _is_visible(poses).mean((1, 2))
    prominence = np.bincount(people, weights=sizes**2 * visible_fraction)
    rank = np.argsort(-prominence, kind="stable").argsort()
    return rank[people]


def track_people(poses: np.ndarray, frames: np.ndarray, max_gap: int | None = None) -> np.ndarray:
    """Numbers each detection by its person, from 0 for the most prominent: large and long in view.

    Args:
        poses: ``[D, J, 3]``, finite, each with at least one joint whose confidence is above 0.
        frames: ``[D]``, in ascending order.
        max_gap: For how many frames a track is kept while its person is unseen. By default it is
            90, and a clip that never shows two people at once is taken to show one throughout.
    """
    never_two_at_once = np.diff(frames).all()
    if max_gap is None and never_two_at_once:
        return np.zeros(len(poses), int)

    if max_gap is None:
        max_gap = _DEFAULT_MAX_GAP
    boxes = _bounding_boxes(poses)
    labels = _first_detections(poses, boxes, frames, max_gap)
    return _number_by_prominence(poses, boxes.sizes, labels)
