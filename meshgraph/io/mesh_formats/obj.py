"""Wavefront OBJ. Only positions and polygons are read, so UV seams do not split vertices."""

import io
from array import array

import numpy as np


def parse(content: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices ``[N, 3]``, all polygons' corners in a row, and each polygon's corner count."""
    coordinates, corners, sizes = array("d"), array("q"), array("q")
    words: list[str] = []
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].rstrip()
        words += text.removesuffix("\\").split()
        if not words or (text.endswith("\\") and words[0] in "vVfF"):
            continue
        keyword, *values = words
        words = []
        if keyword not in ("v", "V", "f", "F"):
            continue
        try:
            if len(values) < 3:
                raise ValueError("it needs at least three values")
            if keyword in "vV":
                coordinates.extend(map(float, values[:3]))
                continue
            polygon = [int(value.partition("/")[0]) for value in values]
            if min(polygon) < 1:  # negative numbers count back from the latest vertex
                polygon = [i + len(coordinates) // 3 + 1 if i < 0 else i for i in polygon]
                if min(polygon) < 1:
                    raise ValueError("it names no vertex; OBJ counts them from 1")
            corners.extend(polygon)
            sizes.append(len(polygon))
        except (ValueError, OverflowError) as error:
            raise ValueError(f"line {number}, {text[:60]!r}: {error}") from None
    if not coordinates:
        raise ValueError("it has no 'v x y z' lines; an OBJ file is plain ASCII or UTF-8 text")
    return np.array(coordinates).reshape(-1, 3), np.array(corners) - 1, np.array(sizes)


def serialize(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    """Nine digits give every float32 back exactly."""
    points = "v %.9g %.9g %.9g\n" * len(vertices) % tuple(vertices.ravel().tolist())
    return (points + "f %d %d %d\n" * len(faces) % tuple((faces + 1).ravel().tolist())).encode()
