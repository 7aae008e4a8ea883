"""Quadric edge collapse (Garland and Heckbert) that keeps a subset of the vertices.

Each step merges the vertex ``removed`` into its neighbour ``kept``, which does not move. A vertex's
quadric is a 4 x 4 matrix that sums a point's squared distances to the planes of the vertex's faces.
"""

import heapq
from typing import NamedTuple

import numpy as np

from meshgraph.geometry.vectors import Vector3, cross, difference, dot
from meshgraph.ops.runtime.jit import jit

_EVENNESS_WEIGHT = 0.01  # a pull towards the merged vertices, which samples flat regions evenly
_BORDER_WEIGHT = 10.0
_AXES = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))

# Thresholds on the cosine between a face's normal before and after a merge, which keep faces from
# flipping. Each is used once the one before allows no more merges. The last disables the check.
_MIN_COSINES = (0.3, 0.0, -2.0)

type Fan = list[tuple[int, int]]
"""The other two corners of each face at a vertex, in winding order."""


class _Mesh(NamedTuple):
    """Face ``f`` has the slots ``3 f .. 3 f + 2``. Each vertex has a linked list of its slots."""

    points: np.ndarray  # [N, 3]
    corners: np.ndarray  # [3 F]: the vertex in each slot, or -1 once its face is gone
    first_slot: np.ndarray  # [N]: the head of each vertex's list, or -1
    next_slot: np.ndarray  # [3 F]: the next slot of the same vertex, or -1
    quadrics: np.ndarray  # [N, 4, 4]


@jit
def _link_slot(mesh: _Mesh, slot: int, vertex: int) -> None:
    mesh.next_slot[slot] = mesh.first_slot[vertex]
    mesh.first_slot[vertex] = slot


@jit
def _fan(mesh: _Mesh, vertex: int) -> Fan:
    fan = []
    slot = mesh.first_slot[vertex]
    while slot >= 0:
        if mesh.corners[slot] >= 0:
            face_start = slot - slot % 3
            a = mesh.corners[face_start + (slot + 1) % 3]
            b = mesh.corners[face_start + (slot + 2) % 3]
            fan.append((a, b))
        slot = mesh.next_slot[slot]
    return fan


@jit
def _is_border_edge(fan: Fan, neighbour: int) -> bool:
    """Whether the edge from the fan's vertex to ``neighbour`` has only one face."""
    num_faces = 0
    for a, b in fan:
        num_faces += int(a == neighbour) + int(b == neighbour)
    return num_faces == 1


@jit
def _is_on_border(fan: Fan) -> bool:
    on_border = False
    for a, b in fan:
        on_border |= _is_border_edge(fan, a) or _is_border_edge(fan, b)
    return on_border


@jit
def _keeps_topology(removed_fan: Fan, kept_fan: Fan, kept: int) -> bool:
    """The link condition: the edge's ends share no neighbours but those opposite the edge."""
    opposite = [b if a == kept else a for a, b in removed_fan if kept in (a, b)]
    if not opposite:  # the edge is gone already
        return False
    if len(removed_fan) + len(kept_fan) == 2 * len(opposite):  # neither end would have a face left
        return False
    if len(opposite) > 1 and _is_on_border(removed_fan) and _is_on_border(kept_fan):
        return False  # an inner edge between two borders: the surface would be pinched

    for a, b in removed_fan:
        if kept in (a, b):
            continue
        for c, d in kept_fan:
            for vertex in (a, b):
                if vertex in (c, d) and vertex not in opposite:
                    return False
            if a in (c, d) and b in (c, d):  # a tetrahedron would become two faces back to back
                return False
    return True


@jit
def _face_normal(points: np.ndarray, vertex: int, a: int, b: int) -> Vector3:
    """The normal of the face ``vertex``, ``a``, ``b``. Its length is twice the face's area."""
    return cross(difference(points, a, vertex), difference(points, b, vertex))


@jit
def _can_merge(mesh: _Mesh, removed: int, kept: int, min_cosine: float) -> bool:
    """Whether merging keeps the topology and rotates no face's normal too far."""
    fan = _fan(mesh, removed)
    if not _keeps_topology(fan, _fan(mesh, kept), kept):
        return False
    if min_cosine < -1:
        return True

    for a, b in fan:
        if kept in (a, b):
            continue
        before = _face_normal(mesh.points, removed, a, b)
        after = _face_normal(mesh.points, kept, a, b)
        has_area = dot(before, before) > 0
        lengths = np.sqrt(dot(before, before) * dot(after, after))
        if has_area and dot(before, after) <= min_cosine * lengths:
            return False
    return True


@jit
def _merge_cost(mesh: _Mesh, removed: int, kept: int) -> float:
    """The sum of both quadrics, evaluated at ``kept``."""
    point = (mesh.points[kept, 0], mesh.points[kept, 1], mesh.points[kept, 2], 1.0)
    cost = 0.0
    for i in range(4):
        for j in range(4):
            entry = mesh.quadrics[removed, i, j] + mesh.quadrics[kept, i, j]
            cost += entry * point[i] * point[j]
    return cost


@jit
def _merge(mesh: _Mesh, removed: int, kept: int) -> None:
    """Deletes the faces along the edge, and gives ``kept`` the other faces and the quadric."""
    corners = mesh.corners
    slot = mesh.first_slot[removed]
    while slot >= 0:
        next_slot = mesh.next_slot[slot]
        start = slot - slot % 3
        if kept in (corners[start], corners[start + 1], corners[start + 2]):
            corners[start] = corners[start + 1] = corners[start + 2] = -1
        elif corners[slot] >= 0:
            corners[slot] = kept
            _link_slot(mesh, slot, kept)
        slot = next_slot
    mesh.first_slot[removed] = -1

    for i in range(4):
        for j in range(4):
            mesh.quadrics[kept, i, j] += mesh.quadrics[removed, i, j]


@jit
def _merge_cheapest(mesh: _Mesh, merged_into: np.ndarray, limit: int, min_cosine: float) -> int:
    """Merges up to ``limit`` edges, cheapest first, and returns how many it merged."""
    queue = [(0.0, 0, 0)]  # cost, removed, kept; this entry only tells numba the types
    for vertex in range(len(merged_into)):
        for neighbour, _ in _fan(mesh, vertex):
            heapq.heappush(queue, (_merge_cost(mesh, vertex, neighbour), vertex, neighbour))

    num_merged = 0
    while queue and num_merged < limit:
        queued_cost, removed, kept = heapq.heappop(queue)
        if removed == kept or merged_into[removed] != removed or merged_into[kept] != kept:
            continue

        # Costs only grow, so they are updated lazily, when popped. New edges enter with cost 0.
        cost = _merge_cost(mesh, removed, kept)
        if cost > queued_cost:
            heapq.heappush(queue, (cost, removed, kept))
        elif _can_merge(mesh, removed, kept, min_cosine):
            for neighbour, _ in _fan(mesh, removed):
                heapq.heappush(queue, (0.0, neighbour, kept))
                heapq.heappush(queue, (0.0, kept, neighbour))
            _merge(mesh, removed, kept)
            merged_into[removed] = kept
            num_merged += 1
    return num_merged


@jit
def _add_plane(mesh: _Mesh, vertex: int, normal: Vector3, weight: float) -> None:
    """Adds the plane through ``vertex`` to its quadric. ``normal`` may have any length."""
    squared_length = dot(normal, normal)
    if squared_length > 0:
        plane = (normal[0], normal[1], normal[2], -dot(normal, mesh.points[vertex]))
        for i in range(4):
            for j in range(4):
                mesh.quadrics[vertex, i, j] += weight / squared_length * plane[i] * plane[j]


@jit
def _fill_lists_and_quadrics(mesh: _Mesh) -> None:
    for slot, vertex in enumerate(mesh.corners):
        _link_slot(mesh, slot, vertex)

    for vertex in range(len(mesh.points)):
        fan = _fan(mesh, vertex)
        for a, b in fan:
            normal = _face_normal(mesh.points, vertex, a, b)
            double_area = np.sqrt(dot(normal, normal))
            _add_plane(mesh, vertex, normal, double_area)
            for axis in _AXES:
                _add_plane(mesh, vertex, axis, _EVENNESS_WEIGHT * double_area)

            # A plane through a border edge, perpendicular to its face, holds the border in place.
            for neighbour in (a, b):
                if _is_border_edge(fan, neighbour):
                    outward = cross(difference(mesh.points, neighbour, vertex), normal)
                    _add_plane(mesh, vertex, outward, _BORDER_WEIGHT * double_area)


def _build_mesh(points: np.ndarray, faces: np.ndarray) -> _Mesh:
    has_distinct_corners = (faces != np.roll(faces, 1, axis=1)).all(1)
    corners = faces[has_distinct_corners].astype(np.int64).ravel()
    mesh = _Mesh(
        points=points - points.mean(0),
        corners=corners,
        first_slot=np.full(len(points), -1),
        next_slot=np.empty_like(corners),
        quadrics=np.zeros((len(points), 4, 4)),
    )
    _fill_lists_and_quadrics(mesh)
    return mesh


def collapse_edges(
    points: np.ndarray, faces: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merges vertices until ``count`` remain, or the topology allows no more.

    Returns:
        The surviving vertex that each vertex was merged into ``[N]``, and the surviving faces.
    """
    mesh = _build_mesh(points, faces)
    merged_into = np.arange(len(points))
    excess = len(points) - count

    if len(mesh.corners):  # vertices with no face go first, into any vertex that has one
        isolated = np.flatnonzero(mesh.first_slot < 0)[:excess]
        merged_into[isolated] = mesh.corners[0]
        excess -= len(isolated)

    for min_cosine in _MIN_COSINES:
        while excess:
            num_merged = _merge_cheapest(mesh, merged_into, excess, min_cosine)
            if not num_merged:
                break
            excess -= num_merged

    # Follows each chain of merges to its end.
    while (merged_into[merged_into] != merged_into).any():
        merged_into = merged_into[merged_into]
    return merged_into, mesh.corners[mesh.corners >= 0].reshape(-1, 3)
