"""What the reader of each mesh format returns."""

from typing import NamedTuple

import numpy as np


class Polygons(NamedTuple):
    """A mesh whose faces have any number of corners."""

    vertices: np.ndarray
    """``[N, 3]``."""
    corners: np.ndarray
    """The vertex numbers of all polygons, one polygon after another."""
    sizes: np.ndarray
    """Each polygon's number of corners."""

    def triangles(self) -> np.ndarray:
        """``[F, 3]``: each polygon cut into a fan around its first corner."""
        triangle_counts = np.maximum(self.sizes - 2, 0)
        polygon_starts = self.sizes.cumsum() - self.sizes
        first = np.repeat(polygon_starts, triangle_counts)
        second = first + 1 + ragged_arange(triangle_counts)
        third = second + 1
        return self.corners[np.stack([first, second, third], axis=1)]


def ragged_arange(counts: np.ndarray) -> np.ndarray:
    """``arange(count)`` for each of ``counts``, concatenated.

    Example:
        >>> ragged_arange(np.array([3, 0, 2])).tolist()
        [0, 1, 2, 0, 1]
    """
    starts = counts.cumsum() - counts
    return np.arange(counts.sum()) - np.repeat(starts, counts)
