"""Finds people in heatmaps and part affinity fields.

Every pair of peaks that could be a limb is scored by the field between them. Pairs then join into
people from the best down, unless that would give someone a joint twice.
"""

from collections.abc import Sequence

import numpy as np

from meshgraph.ops.runtime.jit import jit

MAX_PEAKS = 128
"""The most peaks kept for each joint, which also limits the number of people.

A peak's id is ``joint * MAX_PEAKS + rank``.
"""

_MAX_JOINTS = 63  # the joints that a person has are the bits of an int64
_MIN_JOINTS = 3  # a person with fewer joints is dropped
_SCORED_JOINTS = 6  # how many joints a score averages: few, so that face and shoulders suffice

# Both thresholds are low, since a weak joint counts only if a limb leads to it.
_MIN_PEAK = 0.01
_MIN_AFFINITY = 0.03

_EPS = 1e-12
_MAX_PEAK_GAIN = 1.25  # the largest ratio of a refined peak's height to its cell's value

# The field is read in the middle of each of nine equal pieces of a limb, the central one first.
_SAMPLE_ORDER = (4, 2, 0, 7, 5, 3, 1, 8, 6)
_EARLY_SAMPLES = 3  # a limb whose affinity is too low after this many samples is rejected
_CROSSING_PENALTY = 0.3  # penalises a field perpendicular to the limb, which is another limb's

_CONFIDENT_SCORE = 0.8  # a person with this score is never dropped as a duplicate
_DUPLICATE_DISTANCE = 0.13  # in sizes of the person: two joints this near are the same


@jit
def _is_local_maximum(heatmap: np.ndarray, y: int, x: int) -> bool:
    """Whether the cell beats its eight neighbours. A tie goes to the first in row-major order."""
    height, width = heatmap.shape
    value = heatmap[y, x]
    is_maximum = True
    for row in range(max(y - 1, 0), min(y + 2, height)):
        for column in range(max(x - 1, 0), min(x + 2, width)):
            other = heatmap[row, column]
            wins_tie = other == value and (row, column) >= (y, x)
            is_maximum &= other < value or wins_tie
    return is_maximum


@jit
def _fit_gaussian(before: float, value: float, after: float) -> tuple[float, float]:
    """Fits a Gaussian to three cells: its peak's offset, and the peak's ratio to ``value``."""
    left_drop = np.log(value / max(before, _EPS))
    right_drop = np.log(value / max(after, _EPS))
    offset = (left_drop - right_drop) / (2 * max(left_drop + right_drop, _EPS))
    gain = np.exp(offset * (left_drop - right_drop) / 4)
    return offset, min(gain, _MAX_PEAK_GAIN)


@jit
def _refine_peak(heatmap: np.ndarray, y: int, x: int) -> tuple[float, float, float]:
    """The x, y and confidence of the peak in a cell, with sub-cell precision."""
    height, width = heatmap.shape
    value = heatmap[y, x]
    dx = dy = 0.0
    gain_x = gain_y = 1.0
    if 0 < x < width - 1:
        dx, gain_x = _fit_gaussian(heatmap[y, x - 1], value, heatmap[y, x + 1])
    if 0 < y < height - 1:
        dy, gain_y = _fit_gaussian(heatmap[y - 1, x], value, heatmap[y + 1, x])
    confidence = min(value * gain_x * gain_y, 1.0)
    return x + 0.5 + dx, y + 0.5 + dy, confidence


@jit
def _find_peaks(heatmap: np.ndarray) -> np.ndarray:
    """``[K, 3]``: x, y and confidence, the highest first."""
    height, width = heatmap.shape
    peaks = np.empty(((height + 1) * (width + 1) // 2, 3))
    count = 0
    for y in range(height):
        for x in range(width):
            if heatmap[y, x] > _MIN_PEAK and _is_local_maximum(heatmap, y, x):
                peaks[count] = _refine_peak(heatmap, y, x)
                count += 1

    highest_first = np.argsort(-peaks[:count, 2])
    return peaks[highest_first[:MAX_PEAKS]]


@jit
def _affinity(fields: np.ndarray, limb: int, x: float, y: float, dx: float, dy: float) -> float:
    """How well the limb's field follows the line that runs from ``x``, ``y`` by ``dx``, ``dy``."""
    length = np.sqrt(dx * dx + dy * dy)
    total = 0.0
    for sample in range(len(_SAMPLE_ORDER)):
        fraction = (_SAMPLE_ORDER[sample] + 0.5) / len(_SAMPLE_ORDER)
        row = int(y + fraction * dy)
        column = int(x + fraction * dx)
        field_x = fields[2 * limb, row, column]
        field_y = fields[2 * limb + 1, row, column]
        if length < 1:  # no direction: half the field's magnitude, to rank below longer limbs
            return np.sqrt(field_x * field_x + field_y * field_y) / 2

        along = field_x * dx + field_y * dy
        across = abs(field_x * dy - field_y * dx)
        total += (along - _CROSSING_PENALTY * across) / length
        if sample + 1 == _EARLY_SAMPLES and total < _MIN_AFFINITY:
            return 0.0
    return total / len(_SAMPLE_ORDER)


@jit
def _find_links(
    peaks: list[np.ndarray], fields: np.ndarray, limbs: np.ndarray
) -> list[tuple[int, int]]:
    """The pairs of peak ids that may be a limb, the best first."""
    links = []
    scores = []
    for limb in range(len(limbs)):
        start_joint, end_joint = limbs[limb, 0], limbs[limb, 1]
        starts, ends = peaks[start_joint], peaks[end_joint]
        for i in range(len(starts)):
            for j in range(len(ends)):
                x, y = starts[i, 0], starts[i, 1]
                affinity = _affinity(fields, limb, x, y, ends[j, 0] - x, ends[j, 1] - y)
                if affinity > _MIN_AFFINITY:
                    links.append((start_joint * MAX_PEAKS + i, end_joint * MAX_PEAKS + j))
                    scores.append(affinity * (starts[i, 2] * ends[j, 2]) ** 0.5)

    best_first = np.argsort(-np.array(scores), kind="mergesort")  # a stable sort
    return [links[link] for link in best_first]


@jit
def _join_links(links: list[tuple[int, int]], num_joints: int) -> np.ndarray:
    """``[P, J]``: the peak id of each joint of each person, or -1."""
    # Each peak starts as a person of its own.
    num_peaks = num_joints * MAX_PEAKS
    person_of_peak = np.arange(num_peaks)
    peak_ids = np.full((num_peaks, num_joints), -1, np.int32)
    for peak in range(num_peaks):
        peak_ids[peak, peak // MAX_PEAKS] = peak
    joint_bits = 1 << (person_of_peak // MAX_PEAKS)
    joint_counts = np.ones(num_peaks, np.int64)

    for start, end in links:
        person, absorbed = person_of_peak[start], person_of_peak[end]
        if joint_bits[person] & joint_bits[absorbed]:  # they would have a joint twice
            continue

        joint_bits[person] |= joint_bits[absorbed]
        joint_counts[person] += joint_counts[absorbed]
        joint_counts[absorbed] = 0
        for joint in range(num_joints):
            peak = peak_ids[absorbed, joint]
            if peak >= 0:
                peak_ids[person, joint] = peak
                person_of_peak[peak] = person
    return peak_ids[np.flatnonzero(joint_counts >= _MIN_JOINTS)]


@jit
def _find_people(heatmaps: np.ndarray, fields: np.ndarray, limbs: np.ndarray) -> np.ndarray:
    num_joints = len(heatmaps)
    peaks = [_find_peaks(heatmaps[joint]) for joint in range(num_joints)]
    peak_ids = _join_links(_find_links(peaks, fields, limbs), num_joints)

    people = np.zeros((len(peak_ids), num_joints, 3))
    for person in range(len(people)):
        for joint in range(num_joints):
            peak = peak_ids[person, joint]
            if peak >= 0:
                people[person, joint] = peaks[joint][peak % MAX_PEAKS]
    return people


def _check_shapes(heatmaps: np.ndarray, fields: np.ndarray, limbs: np.ndarray) -> None:
    if heatmaps.ndim != 3 or fields.shape != (2 * len(limbs), *heatmaps.shape[1:]):
        raise ValueError(
            f"expected heatmaps [J, h, w] and fields [{2 * len(limbs)}, h, w], "
            f"got {list(heatmaps.shape)} and {list(fields.shape)}"
        )

    num_joints = len(heatmaps)
    are_pairs = limbs.shape[1:] == (2,)
    if not are_pairs or limbs.min() < 0 or limbs.max() >= num_joints or num_joints > _MAX_JOINTS:
        raise ValueError(
            f"limbs must be pairs of the {num_joints} joints, which are {_MAX_JOINTS} at most"
        )


def group_people(
    heatmaps: np.ndarray, fields: np.ndarray, limbs: np.ndarray, threshold: float
) -> np.ndarray:
    """``[P, J, 3]``: x and y in cells, and confidence; zeros for a missing joint. Best score first.

    Args:
        heatmaps: ``[J, h, w]``, from 0 to 1, for up to 63 joints.
        fields: ``[2 L, h, w]``: the x and y of each limb's direction.
        limbs: ``[L, 2]``, the joints at which each limb starts and ends.
        threshold: The minimum :func:`person_scores` of a person, who also needs three joints.
    """
    limbs = np.ascontiguousarray(limbs, np.int64)
    _check_shapes(heatmaps, fields, limbs)
    heatmaps = np.ascontiguousarray(heatmaps.clip(0, 1), np.float32)
    fields = np.ascontiguousarray(fields, np.float32)

    people = _find_people(heatmaps, fields, limbs)
    scores = person_scores(people)
    best_first = np.argsort(-scores, kind="stable")
    num_kept = (scores >= threshold).sum()
    return people[best_first[:num_kept]]


def person_scores(people: np.ndarray) -> np.ndarray:
    """``[P]``: the mean of each person's six highest confidences."""
    confidence = people[..., 2]
    return np.sort(confidence, -1)[..., -_SCORED_JOINTS:].mean(-1)


def without_doubles(people: np.ndarray, mirrored: Sequence[int]) -> np.ndarray:
    """Drops duplicates: low-scoring people who mostly overlap an earlier one, as is or mirrored.

    A network that cannot tell front from back detects a person twice, with left and right swapped.

    Args:
        people: ``[P, J, 3]``, as :func:`group_people` gives them.
        mirrored: Each joint's counterpart on the other side.
    """
    suspects = np.flatnonzero(person_scores(people) < _CONFIDENT_SCORE)
    if len(people) < 2 or not len(suspects):
        return people

    xy, confidence = people[..., :2], people[..., 2]
    is_visible = confidence > 0
    points = np.where(is_visible[..., None], xy, np.nan)
    extents = np.fmax.reduce(points, 1) - np.fmin.reduce(points, 1)  # fmax and fmin skip NaN
    sizes = extents.max(1)

    # These are [person, suspect, joint].
    distance = np.linalg.norm(points[:, None] - points[suspects], axis=-1)
    mirrored_distance = np.linalg.norm(points[:, None, mirrored] - points[suspects], axis=-1)
    is_near = np.fmin(distance, mirrored_distance) < _DUPLICATE_DISTANCE * sizes[:, None, None]

    num_visible = is_visible[suspects].sum(-1)
    covers_half = 2 * is_near.sum(-1) >= num_visible
    is_earlier = np.arange(len(people))[:, None] < suspects
    is_duplicate = (covers_half & is_earlier).any(0)
    return np.delete(people, suspects[is_duplicate], axis=0)
