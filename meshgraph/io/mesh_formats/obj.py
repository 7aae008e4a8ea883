"""Wavefront OBJ. Only positions and polygons are read, so UV seams do not split vertices."""

import io
from array import array

import numpy as np

from meshgraph.io.mesh_formats.polygons import Polygons

_VERTEX_KEYWORDS = ("v", "V")
_KEYWORDS = (*_VERTEX_KEYWORDS, "f", "F")


def parse(content: bytes) -> Polygons:
    # Packed doubles and 64-bit integers, which take far less memory than lists.
    coordinates = array("d")
    corners = array("q")
    sizes = array("q")

    words: list[str] = []
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].rstrip()
        words += text.removesuffix("\\").split()
        if not words or words[0] not in _KEYWORDS:
            words = []
            continue
        if text.endswith("\\"):  # the statement goes on in the next line
            continue
        keyword, *values = words
        words = []

        try:
            if len(values) < 3:
                raise ValueError("it needs at least three values")
            if keyword in _VERTEX_KEYWORDS:
                coordinates.extend(map(float, values[:3]))
            else:
                # A corner is vertex/texture/normal, of which the last two are optional.
                polygon = [int(value.partition("/")[0]) for value in values]
                if min(polygon) < 1:
                    polygon = _resolve_negatives(polygon, vertices_so_far=len(coordinates) // 3)
                corners.extend(polygon)
                sizes.append(len(polygon))
        except (ValueError, OverflowError) as error:
            raise ValueError(f"line {number}, {text[:60]!r}: {error}") from None

    if not coordinates:
        raise ValueError("it has no 'v x y z' lines; an OBJ file is plain ASCII or UTF-8 text")
    return Polygons(np.array(coordinates).reshape(-1, 3), np.array(corners) - 1, np.array(sizes))


def _resolve_negatives(polygon: list[int], vertices_so_far: int) -> list[int]:
    """Negative vertex numbers count back from the latest vertex."""
    polygon = [vertices_so_far + 1 + i if i < 0 else i for i in polygon]
    if min(polygon) < 1:
        raise ValueError("it names no vertex; OBJ counts them from 1")
    return polygon


def serialize(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    # Nine digits give every float32 back exactly. One template for all lines is the fastest way.
    vertex_template = "v %.9g %.9g %.9g\n" * len(vertices)
    face_template = "f %d %d %d\n" * len(faces)
    vertex_lines = vertex_template % tuple(vertices.ravel().tolist())
    face_lines = face_template % tuple((faces + 1).ravel().tolist())
    return (vertex_lines + face_lines).encode()
