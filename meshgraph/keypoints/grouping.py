"""Finds people in heatmaps and part affinity fields.

Every pair of peaks that could be a limb is scored by the field between them. Pairs then join into
people from the best down, unless that would give someone a joint twice.
"""

from collections.abc import Sequence

import numpy as np

from meshgraph.ops.runtime.jit import jit

MOST_PEAKS = 128
"""Of each joint, so also the most people."""
_SAMPLES = 9
_PEAK, _AFFINITY = 0.01, 0.03  # low, since a weak joint counts only if a limb leads to it
_ASKEW = 0.3  # the penalty on a field that runs across a limb, and so belongs to another
_SURE, _NEAR = 0.8, 0.13  # a score, and a share of a person's size
_FLAT, _MOST_GAIN = (0.0, 1.0), 1.25


@jit
def _top(before: float, at: float, after: float) -> tuple[float, float]:
    """Where the Gaussian through three values has its top, and that top over ``at``."""
    left, right = np.log(at / max(before, 1e-12)), np.log(at / max(after, 1e-12))
    offset = (left - right) / (2 * max(left + right, 1e-12))
    return offset, min(np.exp(offset * (left - right) / 4), _MOST_GAIN)


@jit
def _peaks(heat: np.ndarray) -> np.ndarray:
    """``[K, 3]``: x, y and height."""
    height, width = heat.shape
    found, count = np.empty(((height + 1) * (width + 1) // 2, 3)), 0
    for y in range(height):
        for x in range(width):
            at = heat[y, x]
            top = at > _PEAK
            for row in range(max(y - 1, 0), min(y + 2, height) if top else 0):
                for column in range(max(x - 1, 0), min(x + 2, width)):
                    other = heat[row, column]
                    top &= other < at or (other == at and (row, column) >= (y, x))
            if top:
                dx, gain = _top(heat[y, x - 1], at, heat[y, x + 1]) if 0 < x < width - 1 else _FLAT
                dy, more = _top(heat[y - 1, x], at, heat[y + 1, x]) if 0 < y < height - 1 else _FLAT
                found[count] = (x + 0.5 + dx, y + 0.5 + dy, min(at * gain * more, 1.0))
                count += 1
    return found[np.argsort(-found[:count, 2])[:MOST_PEAKS]]


@jit
def _affinity(fields: np.ndarray, limb: int, x: float, y: float, dx: float, dy: float) -> float:
    length, total = np.sqrt(dx * dx + dy * dy), 0.0
    for sample in range(_SAMPLES):
        along = ((4 + 7 * sample) % _SAMPLES + 0.5) / _SAMPLES  # the middle first
        row, column = int(y + along * dy), int(x + along * dx)
        u, v = fields[2 * limb, row, column], fields[2 * limb + 1, row, column]
        if length < 1:  # too short to have a direction, so any limb that has one comes first
            return np.sqrt(u * u + v * v) / 2
        total += (u * dx + v * dy - _ASKEW * abs(u * dy - v * dx)) / length
        if sample == 2 and total < _AFFINITY:
            return 0.0
    return total / _SAMPLES


@jit
def _group(heatmaps: np.ndarray, fields: np.ndarray, limbs: np.ndarray, fewest: int) -> np.ndarray:
    joints = len(heatmaps)
    peaks = [_peaks(heatmaps[joint]) for joint in range(joints)]
    links, priorities = [], []
    for limb in range(len(limbs)):
        a, b = limbs[limb, 0], limbs[limb, 1]
        starts, ends = peaks[a], peaks[b]
        for i in range(len(starts)):
            for j in range(len(ends)):
                x, y = starts[i, 0], starts[i, 1]
                affinity = _affinity(fields, limb, x, y, ends[j, 0] - x, ends[j, 1] - y)
                if affinity > _AFFINITY:
                    links.append((a * MOST_PEAKS + i, b * MOST_PEAKS + j))
                    priorities.append(-affinity * (starts[i, 2] * ends[j, 2]) ** 0.5)
    # Each peak starts as a person of its own.
    owner = np.arange(joints * MOST_PEAKS)
    members = np.full((len(owner), joints), -1, np.int32)
    for peak in owner:
        members[peak, peak // MOST_PEAKS] = peak
    kinds, sizes = 1 << (owner // MOST_PEAKS), np.ones(len(owner), np.int64)
    for link in np.argsort(np.array(priorities), kind="mergesort"):
        keeps, gives = owner[links[link][0]], owner[links[link][1]]
        if not kinds[keeps] & kinds[gives]:
            kinds[keeps], sizes[keeps], sizes[gives] = (
                kinds[keeps] | kinds[gives],
                sizes[keeps] + sizes[gives],
                0,
            )
            for joint in range(joints):
                if members[gives, joint] >= 0:
                    members[keeps, joint] = members[gives, joint]
                    owner[members[gives, joint]] = keeps
    chosen = np.flatnonzero(sizes >= fewest)
    people = np.zeros((len(chosen), joints, 3))
    for person in range(len(chosen)):
        for joint in range(joints):
            if members[chosen[person], joint] >= 0:
                people[person, joint] = peaks[joint][members[chosen[person], joint] % MOST_PEAKS]
    return people


def group_people(
    heatmaps: np.ndarray, fields: np.ndarray, limbs: np.ndarray, threshold: float
) -> np.ndarray:
    """``[P, J, 3]``: x and y in cells, and confidence; zeros for a missing joint. Surest first.

    Args:
        heatmaps: ``[J, h, w]``, from 0 to 1, for up to 63 joints.
        fields: ``[2 L, h, w]``.
        limbs: ``[L, 2]``.
        threshold: The least :func:`person_scores` of a person, who also needs three joints.
    """
    limbs = np.ascontiguousarray(limbs, np.int64)
    if heatmaps.ndim != 3 or fields.shape != (2 * len(limbs), *heatmaps.shape[1:]):
        raise ValueError(
            f"expected heatmaps [J, h, w] and fields [{2 * len(limbs)}, h, w], "
            f"got {list(heatmaps.shape)} and {list(fields.shape)}"
        )
    if not (limbs.shape[1:] == (2,) and 0 <= limbs.min() <= limbs.max() < len(heatmaps) < 64):
        raise ValueError(f"limbs must be pairs of the {len(heatmaps)} joints, which are 63 at most")
    maps = [np.ascontiguousarray(x, np.float32) for x in (heatmaps.clip(0, 1), fields)]
    people = _group(*maps, limbs, 3)
    scores = person_scores(people)
    return people[np.argsort(-scores, kind="stable")[: (scores >= threshold).sum()]]


def person_scores(people: np.ndarray) -> np.ndarray:
    """``[P]``: the mean of each person's six highest confidences: a face and shoulders will do."""
    return np.sort(people[..., 2], -1)[..., -6:].mean(-1)


def without_doubles(people: np.ndarray, mirrored: Sequence[int]) -> np.ndarray:
    """Drops a doubtful person who mostly lies on an earlier one, either way round.

    A network that cannot tell front from back sees both.
    """
    doubtful = np.flatnonzero(person_scores(people) < _SURE)
    if len(people) < 2 or not len(doubtful):
        return people
    points = np.where(people[..., 2:] > 0, people[..., :2], np.nan)
    sizes = (np.fmax.reduce(points, 1) - np.fmin.reduce(points, 1)).max(1)
    apart = (
        np.linalg.norm(x[:, None] - points[doubtful], axis=-1)
        for x in (points, points[:, mirrored])
    )
    near = (np.fmin(next(apart), next(apart)) < _NEAR * sizes[:, None, None]).sum(-1)
    covered = 2 * near >= (people[doubtful, :, 2] > 0).sum(-1)
    return np.delete(
        people, doubtful[(covered & (np.arange(len(people))[:, None] < doubtful)).any(0)], 0
    )
