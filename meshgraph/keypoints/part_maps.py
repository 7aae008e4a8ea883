"""Draws the heatmaps and part affinity fields that a pose machine should give.

Places are in cells of the maps, and the first cell's centre is at 0.5.
"""

import numpy as np

from meshgraph.ops.runtime.jit import jit

_SPREAD, _LEAST_SPREAD = 0.035, 0.8  # of a person's size, and in cells


@jit
def _draw(people: np.ndarray, spreads: np.ndarray, limbs: np.ndarray, maps: np.ndarray) -> None:
    joints, (height, width) = people.shape[1], maps.shape[1:]
    nearest = np.full((len(limbs), height, width), np.inf)
    for person in range(len(people)):
        pose, spread = people[person], spreads[person]
        for part in range(joints + len(limbs)):  # a joint is a limb without length
            a, b = (
                (part, part)
                if part < joints
                else (limbs[part - joints, 0], limbs[part - joints, 1])
            )
            if not (pose[a, 2] > 0 and pose[b, 2] > 0):
                continue
            x0, y0, dx, dy = (
                pose[a, 0],
                pose[a, 1],
                pose[b, 0] - pose[a, 0],
                pose[b, 1] - pose[a, 1],
            )
            length, reach = max(np.hypot(dx, dy), 1e-6), 4 * spread
            for row in range(
                int(max(y0 + min(dy, 0) - reach, 0)), int(min(y0 + max(dy, 0) + reach + 1, height))
            ):
                for column in range(
                    int(max(x0 + min(dx, 0) - reach, 0)),
                    int(min(x0 + max(dx, 0) + reach + 1, width)),
                ):
                    x, y = column + 0.5 - x0, row + 0.5 - y0
                    along = min(max((x * dx + y * dy) / length**2, 0.0), 1.0)
                    distance = np.hypot(x - along * dx, y - along * dy) / spread
                    if part < joints:
                        maps[part, row, column] = max(
                            maps[part, row, column], np.exp(-(distance**2) / 2)
                        )
                    elif distance < nearest[part - joints, row, column]:
                        nearest[part - joints, row, column] = distance
                        strength = min(max(1.75 - 0.75 * distance, 0.0), 1.0) / length
                        maps[2 * part - joints, row, column] = strength * dx
                        maps[2 * part - joints + 1, row, column] = strength * dy


def draw_maps(
    people: np.ndarray, sizes: np.ndarray, limbs: np.ndarray, height: int, width: int
) -> np.ndarray:
    """``[J + 2 L, height, width]``: a Gaussian for each joint, then each limb's direction.

    Where limbs of one kind overlap, a cell belongs to the nearer.

    Args:
        people: ``[P, J, 3]``. A joint whose third value is 0 is not drawn.
        sizes: ``[P]``, the long sides of their boxes, with which blobs and limbs widen.
        limbs: ``[L, 2]``, the joints at which each limb starts and ends.
    """
    maps = np.zeros((people.shape[1] + 2 * len(limbs), height, width), np.float32)
    spreads = np.maximum(_SPREAD * np.asarray(sizes, float), _LEAST_SPREAD)
    _draw(np.ascontiguousarray(people, float), spreads, limbs, maps)
    return maps
