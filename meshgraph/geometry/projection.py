"""The closest point on a set of triangles, in barycentric coordinates."""

import numpy as np
import scipy.sparse

from meshgraph.geometry.collapse import cross, difference, dot
from meshgraph.ops.runtime.jit import jit


@jit
def _on_triangle(points: np.ndarray, p: int, a: int, b: int, c: int) -> tuple[float, float, float]:
    """The squared distance from ``p`` to the triangle, and the weights of ``b`` and ``c``."""
    ab, ac, ap = difference(points, b, a), difference(points, c, a), difference(points, p, a)
    normal = cross(ab, ac)
    size = dot(normal, normal)
    if size > 0:
        u, v = dot(cross(ap, ac), normal) / size, dot(cross(ab, ap), normal) / size
        if u >= 0 and v >= 0 and u + v <= 1:
            return dot(ap, normal) ** 2 / size, u, v
    best = (np.inf, 0.0, 0.0)
    for side, (start, end) in enumerate(((a, b), (a, c), (b, c))):
        edge, offset = difference(points, end, start), difference(points, p, start)
        along, length = dot(offset, edge), dot(edge, edge)
        t = min(max(along / length, 0.0), 1.0) if length > 0 else 0.0
        distance = dot(offset, offset) - t * (2 * along - t * length)
        if distance < best[0]:
            best = (distance, (t, 0.0, 1 - t)[side], (0.0, t, t)[side])
    return best


@jit
def _search(
    points: np.ndarray,
    faces: np.ndarray,
    heir: np.ndarray,
    ptr: np.ndarray,
    nearby: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
) -> None:
    for p in range(len(points)):
        least = np.inf
        for slot in range(ptr[heir[p]], ptr[heir[p] + 1] if heir[p] != p else 0):
            a, b, c = faces[nearby[slot], 0], faces[nearby[slot], 1], faces[nearby[slot], 2]
            distance, u, v = _on_triangle(points, p, a, b, c)
            if distance < least:
                least = distance
                corners[p, 0], corners[p, 1], corners[p, 2] = a, b, c
                weights[p, 0], weights[p, 1], weights[p, 2] = max(1 - u - v, 0.0), u, v


def project_to_faces(
    points: np.ndarray, faces: np.ndarray, heir: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Expresses each point by the corners ``[N, 3]`` and weights ``[N, 3]`` of a near face.

    Only faces within two rings of the vertex ``heir[p]`` are searched. The nearest face in space
    could belong to the next finger or the other leg.
    """
    owners = np.repeat(np.arange(len(faces)), 3)
    touches = scipy.sparse.csr_array(
        (np.ones(faces.size, bool), (faces.ravel(), owners)), (len(points), len(faces))
    )
    nearby = touches @ touches.T @ touches
    corners, weights = np.repeat(heir[:, None], 3, axis=1), np.tile([1.0, 0.0, 0.0], (len(heir), 1))
    _search(points, faces, heir, nearby.indptr, nearby.indices, corners, weights)
    return corners, weights
