"""Draws the heatmaps and part affinity fields that are a pose machine's training targets.

Positions are in cells of the maps, and the first cell's centre is at 0.5.
"""

import numpy as np

from meshgraph.ops.runtime.jit import jit

_RELATIVE_SIGMA = 0.035  # a Gaussian's width, in sizes of the person
_MIN_SIGMA = 0.8  # cells
_REACH = 4  # Gaussians and fields are truncated at this many sigmas
_MIN_LENGTH = 1e-6

# A limb's field has length 1 up to one sigma from the limb, and fades linearly from there.
_FADE_PER_SIGMA = 0.75


@jit
def _cell_span(start: float, offset: float, sigma: float, size: int) -> tuple[int, int]:
    """Along one axis, the start and stop of the cells near the line to ``start + offset``."""
    low = start + min(offset, 0) - _REACH * sigma
    high = start + max(offset, 0) + _REACH * sigma + 1
    return int(min(max(low, 0), size)), int(min(high, size))


@jit
def _draw_joint(heatmap: np.ndarray, joint: np.ndarray, sigma: float) -> None:
    height, width = heatmap.shape
    joint_x, joint_y = joint[0], joint[1]
    left, right = _cell_span(joint_x, 0.0, sigma, width)
    top, bottom = _cell_span(joint_y, 0.0, sigma, height)

    for row in range(top, bottom):
        for column in range(left, right):
            distance = np.hypot(column + 0.5 - joint_x, row + 0.5 - joint_y) / sigma
            heatmap[row, column] = max(heatmap[row, column], np.exp(-(distance**2) / 2))


@jit
def _draw_limb(
    field: np.ndarray, nearest: np.ndarray, start: np.ndarray, end: np.ndarray, sigma: float
) -> None:
    """Draws into ``field`` ``[2, H, W]`` where no limb drawn before is nearer.

    ``nearest`` ``[H, W]`` holds each cell's distance from those limbs, in their sigmas.
    """
    height, width = nearest.shape
    start_x, start_y = start[0], start[1]
    dx, dy = end[0] - start_x, end[1] - start_y
    length = max(np.hypot(dx, dy), _MIN_LENGTH)
    left, right = _cell_span(start_x, dx, sigma, width)
    top, bottom = _cell_span(start_y, dy, sigma, height)

    for row in range(top, bottom):
        for column in range(left, right):
            x = column + 0.5 - start_x
            y = row + 0.5 - start_y
            along = min(max((x * dx + y * dy) / length**2, 0.0), 1.0)
            distance = np.hypot(x - along * dx, y - along * dy) / sigma
            if distance < nearest[row, column]:
                nearest[row, column] = distance
                magnitude = min(max(1 + _FADE_PER_SIGMA - _FADE_PER_SIGMA * distance, 0.0), 1.0)
                field[0, row, column] = magnitude / length * dx
                field[1, row, column] = magnitude / length * dy


@jit
def _draw_people(
    maps: np.ndarray, people: np.ndarray, sigmas: np.ndarray, limbs: np.ndarray
) -> None:
    """Fills ``maps`` as :func:`draw_maps` describes. A joint is (x, y, confidence)."""
    num_joints = people.shape[1]
    _, height, width = maps.shape
    nearest = np.full((len(limbs), height, width), np.inf)

    for person in range(len(people)):
        pose = people[person]
        for joint in range(num_joints):
            if pose[joint, 2] > 0:
                _draw_joint(maps[joint], pose[joint], sigmas[person])

        for limb in range(len(limbs)):
            start, end = pose[limbs[limb, 0]], pose[limbs[limb, 1]]
            if start[2] > 0 and end[2] > 0:
                channel = num_joints + 2 * limb
                _draw_limb(maps[channel : channel + 2], nearest[limb], start, end, sigmas[person])


def draw_maps(
    people: np.ndarray, sizes: np.ndarray, limbs: np.ndarray, height: int, width: int
) -> np.ndarray:
    """``[J + 2 L, height, width]``: a Gaussian for each joint, then each limb's direction.

    Where limbs of one kind overlap, a cell belongs to the nearer.

    Args:
        people: ``[P, J, 3]``: x, y and confidence. A joint whose confidence is 0 is not drawn.
        sizes: ``[P]``, the long sides of their boxes, with which Gaussians and limbs widen.
        limbs: ``[L, 2]``, the joints at which each limb starts and ends.
    """
    maps = np.zeros((people.shape[1] + 2 * len(limbs), height, width), np.float32)
    sigmas = np.maximum(_RELATIVE_SIGMA * np.asarray(sizes, float), _MIN_SIGMA)
    _draw_people(maps, np.ascontiguousarray(people, float), sigmas, limbs)
    return maps
