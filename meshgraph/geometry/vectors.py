"""3D vectors for numba functions. They are tuples, so that nothing is allocated."""

import numpy as np

from meshgraph.ops.runtime.jit import jit

type Vector3 = tuple[float, float, float]


@jit
def difference(points: np.ndarray, a: int, b: int) -> Vector3:
    """``points[a] - points[b]``."""
    x = points[a, 0] - points[b, 0]
    y = points[a, 1] - points[b, 1]
    z = points[a, 2] - points[b, 2]
    return x, y, z


@jit
def cross(a: Vector3, b: Vector3) -> Vector3:
    x = a[1] * b[2] - a[2] * b[1]
    y = a[2] * b[0] - a[0] * b[2]
    z = a[0] * b[1] - a[1] * b[0]
    return x, y, z


@jit
def dot(a: Vector3, b: Vector3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
