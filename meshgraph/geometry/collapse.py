"""Quadric edge collapse (Garland and Heckbert) that keeps a subset of the vertices.

A face's three corners are the slots ``3 f .. 3 f + 2``. Each vertex has a linked list of its
corners, so merging two vertices joins two lists. Dead faces hold -1.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from meshgraph.ops.runtime.jit import jit

_EVENNESS = 0.01  # a pull towards the merged vertices, which keeps flat regions evenly sampled
_BORDER_WEIGHT = 10.0
# The least cosine between a face's normal before and after. It is lowered when nothing can go.
_TURN_LIMITS = (0.3, 0.0, -2.0)


class _Mesh(NamedTuple):
    points: np.ndarray
    corners: np.ndarray
    first: np.ndarray
    following: np.ndarray
    quadrics: np.ndarray


@jit
def difference(points: np.ndarray, a: int, b: int) -> tuple[float, float, float]:
    return points[a, 0] - points[b, 0], points[a, 1] - points[b, 1], points[a, 2] - points[b, 2]


@jit
def cross(a: Any, b: Any) -> tuple[float, float, float]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@jit
def dot(a: Any, b: Any) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit
def _fan(mesh: _Mesh, vertex: int) -> list[tuple[int, int]]:
    """The other two corners of each living face at ``vertex``, in winding order."""
    pairs = []
    slot = mesh.first[vertex]
    while slot >= 0:
        if mesh.corners[slot] >= 0:
            face = slot - slot % 3
            pairs.append((mesh.corners[face + (slot + 1) % 3], mesh.corners[face + (slot + 2) % 3]))
        slot = mesh.following[slot]
    return pairs


@jit
def _count(fan: list[tuple[int, int]], vertex: int) -> int:
    """How many faces of the fan have ``vertex``: 1 along a border, 2 inside."""
    count = 0
    for a, b in fan:
        count += (a == vertex) + (b == vertex)
    return count


@jit
def _on_border(fan: list[tuple[int, int]]) -> bool:
    border = False
    for a, b in fan:
        border |= _count(fan, a) == 1 or _count(fan, b) == 1
    return border


@jit
def _allowed(mesh: _Mesh, gone: int, kept: int, turn_limit: float) -> bool:
    """Whether merging keeps the topology (the link condition) and folds no face over."""
    fan, other = _fan(mesh, gone), _fan(mesh, kept)
    shared = [a + b - kept for a, b in fan if kept in (a, b)]
    if not shared or len(fan) + len(other) == 2 * len(shared):  # gone already, or the last face
        return False
    if len(shared) > 1 and _on_border(fan) and _on_border(other):
        return False
    for a, b in fan:
        if kept in (a, b):
            continue
        for c, d in other:
            for vertex in (a, b):
                if vertex in (c, d) and vertex not in shared:
                    return False
            if a in (c, d) and b in (c, d):  # a tetrahedron would become two faces back to back
                return False
        before = cross(difference(mesh.points, a, gone), difference(mesh.points, b, gone))
        after = cross(difference(mesh.points, a, kept), difference(mesh.points, b, kept))
        size = dot(before, before)
        turned = dot(before, after) <= turn_limit * np.sqrt(size * dot(after, after))
        if turned and size > 0 and turn_limit > -1:
            return False
    return True


@jit
def _cost(mesh: _Mesh, gone: int, kept: int) -> float:
    point = (mesh.points[kept, 0], mesh.points[kept, 1], mesh.points[kept, 2], 1.0)
    cost = 0.0
    for i in range(4):
        for j in range(4):
            cost += (mesh.quadrics[gone, i, j] + mesh.quadrics[kept, i, j]) * point[i] * point[j]
    return cost


@jit
def _merge(mesh: _Mesh, gone: int, kept: int) -> None:
    slot = mesh.first[gone]
    while slot >= 0:
        face, upcoming = slot - slot % 3, mesh.following[slot]
        if kept in (mesh.corners[face], mesh.corners[face + 1], mesh.corners[face + 2]):
            mesh.corners[face] = mesh.corners[face + 1] = mesh.corners[face + 2] = -1
        elif mesh.corners[slot] >= 0:
            mesh.corners[slot] = kept
            mesh.following[slot], mesh.first[kept] = mesh.first[kept], slot
        slot = upcoming
    mesh.first[gone] = -1
    for i in range(4):
        for j in range(4):
            mesh.quadrics[kept, i, j] += mesh.quadrics[gone, i, j]


@jit
def _collapse(mesh: _Mesh, heir: np.ndarray, wanted: int, turn_limit: float) -> int:
    """Merges up to ``wanted`` edges, cheapest first, and returns how many it merged."""
    queue = [(0.0, 0, 0)]
    for vertex in range(len(heir)):
        for a, _ in _fan(mesh, vertex):
            heapq.heappush(queue, (_cost(mesh, vertex, a), vertex, a))
    done = 0
    while queue and done < wanted:
        cost, gone, kept = heapq.heappop(queue)
        if gone == kept or heir[gone] != gone or heir[kept] != kept:
            continue
        current = _cost(mesh, gone, kept)
        if current > cost:  # costs only grow, so update them lazily
            heapq.heappush(queue, (current, gone, kept))
        elif _allowed(mesh, gone, kept, turn_limit):
            for a, _ in _fan(mesh, gone):
                heapq.heappush(queue, (0.0, a, kept))
                heapq.heappush(queue, (0.0, kept, a))
            _merge(mesh, gone, kept)
            heir[gone] = kept
            done += 1
    return done


@jit
def _add_plane(mesh: _Mesh, vertex: int, normal: Any, weight: float) -> None:
    size = dot(normal, normal)
    if size > 0:
        plane = (normal[0], normal[1], normal[2], -dot(normal, mesh.points[vertex]))
        for i in range(4):
            for j in range(4):
                mesh.quadrics[vertex, i, j] += weight / size * plane[i] * plane[j]


@jit
def _prepare(mesh: _Mesh) -> None:
    for slot, vertex in enumerate(mesh.corners):
        mesh.following[slot], mesh.first[vertex] = mesh.first[vertex], slot
    for vertex in range(len(mesh.points)):
        fan = _fan(mesh, vertex)
        for a, b in fan:
            normal = cross(difference(mesh.points, a, vertex), difference(mesh.points, b, vertex))
            area = np.sqrt(dot(normal, normal))
            _add_plane(mesh, vertex, normal, area)
            for axis in ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)):
                _add_plane(mesh, vertex, axis, _EVENNESS * area)
            for end in (a, b):
                if _count(fan, end) == 1:
                    wall = cross(difference(mesh.points, end, vertex), normal)
                    _add_plane(mesh, vertex, wall, _BORDER_WEIGHT * area)


def collapse_edges(
    points: np.ndarray, faces: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merges vertices until ``count`` remain, or the topology allows no more.

    Returns:
        The surviving vertex that each vertex was merged into, and the surviving faces.
    """
    corners = faces[(faces != np.roll(faces, 1, axis=1)).all(1)].astype(np.int64).ravel()
    total = len(points)
    links = np.full(total, -1), np.empty_like(corners)
    mesh = _Mesh(points - points.mean(0), corners, *links, np.zeros((total, 4, 4)))
    _prepare(mesh)
    heir = np.arange(total)
    wanted = total - count
    if len(corners):  # vertices with no face go first, to any vertex that has one
        loose = np.flatnonzero(mesh.first < 0)[:wanted]
        heir[loose] = corners[0]
        wanted -= len(loose)
    for turn_limit in _TURN_LIMITS:
        while wanted and (done := _collapse(mesh, heir, wanted, turn_limit)):
            wanted -= done
    while (heir[heir] != heir).any():
        heir = heir[heir]
    return heir, corners[corners >= 0].reshape(-1, 3)
