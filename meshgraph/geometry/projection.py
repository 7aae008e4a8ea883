"""The closest point on a set of triangles, in barycentric coordinates."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from meshgraph.geometry.vectors import cross, difference, dot
from meshgraph.ops.runtime.jit import jit


class _Closest(NamedTuple):
    """The point of a triangle ``a``, ``b``, ``c`` that is closest to some other point."""

    squared_distance: float
    weight_b: float
    weight_c: float


@jit
def _closest_on_edge(points: np.ndarray, point: int, start: int, end: int) -> tuple[float, float]:
    """The squared distance to the edge, and how far along it the closest point is, from 0 to 1."""
    edge = difference(points, end, start)
    offset = difference(points, point, start)
    along = dot(offset, edge)
    squared_length = dot(edge, edge)
    t = min(max(along / squared_length, 0.0), 1.0) if squared_length > 0 else 0.0
    return dot(offset, offset) - t * (2 * along - t * squared_length), t


@jit
def _closest_on_triangle(points: np.ndarray, point: int, a: int, b: int, c: int) -> _Closest:
    ab = difference(points, b, a)
    ac = difference(points, c, a)
    offset = difference(points, point, a)
    normal = cross(ab, ac)
    squared_length = dot(normal, normal)
    if squared_length > 0:
        weight_b = dot(cross(offset, ac), normal) / squared_length
        weight_c = dot(cross(ab, offset), normal) / squared_length
        if weight_b >= 0 and weight_c >= 0 and weight_b + weight_c <= 1:
            return _Closest(dot(offset, normal) ** 2 / squared_length, weight_b, weight_c)

    # The point does not lie over the triangle, so the closest point is on an edge.
    best = _Closest(np.inf, 0.0, 0.0)
    squared_distance, t = _closest_on_edge(points, point, a, b)
    if squared_distance < best.squared_distance:
        best = _Closest(squared_distance, t, 0.0)
    squared_distance, t = _closest_on_edge(points, point, a, c)
    if squared_distance < best.squared_distance:
        best = _Closest(squared_distance, 0.0, t)
    squared_distance, t = _closest_on_edge(points, point, b, c)
    if squared_distance < best.squared_distance:
        best = _Closest(squared_distance, 1 - t, t)
    return best


@jit
def _project(
    points: np.ndarray,
    faces: np.ndarray,
    merged_into: np.ndarray,
    nearby_ptr: np.ndarray,
    nearby_faces: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """:func:`project_to_faces`, given the faces near each vertex as the rows of a CSR matrix."""
    corners = np.empty((len(points), 3), np.int64)
    weights = np.zeros((len(points), 3))
    for point in range(len(points)):
        # A surviving vertex, or one with no face nearby, is given by the survivor alone.
        survivor = merged_into[point]
        corners[point] = survivor
        weights[point, 0] = 1.0
        if survivor == point:
            continue

        min_squared_distance = np.inf
        for slot in range(nearby_ptr[survivor], nearby_ptr[survivor + 1]):
            face = nearby_faces[slot]
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            squared_distance, weight_b, weight_c = _closest_on_triangle(points, point, a, b, c)
            if squared_distance < min_squared_distance:
                min_squared_distance = squared_distance
                corners[point] = (a, b, c)
                weights[point] = (max(1 - weight_b - weight_c, 0.0), weight_b, weight_c)
    return corners, weights


def project_to_faces(
    points: np.ndarray, faces: np.ndarray, merged_into: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Expresses each point by the corners ``[N, 3]`` and weights ``[N, 3]`` of a near face.

    Only faces within two rings of the vertex that a point was merged into are searched. The nearest
    face in space could belong to the next finger or the other leg.

    Args:
        points: ``[N, 3]``.
        faces: ``[F, 3]``, and ``merged_into`` ``[N]``: what ``collapse_edges`` returns.
    """
    face_of_corner = np.repeat(np.arange(len(faces)), 3)
    entries = np.ones(faces.size, bool)
    incidence = scipy.sparse.csr_array(
        (entries, (faces.ravel(), face_of_corner)), shape=(len(points), len(faces))
    )
    # [N, F]: from each vertex to its faces, to their corners, and to those corners' faces.
    nearby = incidence @ incidence.T @ incidence
    return _project(points, faces, merged_into, nearby.indptr, nearby.indices)
