"""Stanford PLY, text and binary.

trimesh's reader assumes that all polygons have the corner count of the first, which is not what
Blender writes, so trimesh is used only for writing.
"""

import itertools
from array import array
from typing import NamedTuple

import numpy as np

from meshgraph.io.mesh_formats.ply_header import Element, parse_header
from meshgraph.io.mesh_formats.polygons import Polygons, ragged_arange


class _Column(NamedTuple):
    """One property of all rows of an element."""

    values: np.ndarray
    """The values of all rows, concatenated."""
    counts: np.ndarray
    """``[rows]``: how many values each row has."""


class _Layout(NamedTuple):
    """Where an element's values lie in the body."""

    offsets: np.ndarray
    """``[rows, properties]``: the byte at which each property's values start."""
    counts: np.ndarray
    """``[rows, properties]``: how many values there are."""
    end: int
    """The first byte after the last row."""


def parse(content: bytes) -> Polygons:
    header = parse_header(content)
    body = content[header.size :]
    if header.is_text:
        body = _text_to_doubles(body)
    columns = _read_columns(body, header.elements)

    coordinate_keys = ("vertex.x", "vertex.y", "vertex.z")
    if any(key not in columns for key in coordinate_keys):
        raise ValueError("it has no vertices with x, y and z")

    no_faces = _Column(values=np.zeros(0), counts=np.zeros(0, int))
    corners, sizes = columns.get("face.vertex_index", no_faces)
    if not (np.abs(corners) < 2**32).all() or (corners % 1).any():
        raise ValueError("a face's vertex number is not a whole number")

    vertices = np.stack([columns[key].values for key in coordinate_keys], axis=1)
    return Polygons(vertices, corners.astype(np.int64), sizes)


def serialize(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    import trimesh

    return trimesh.exchange.ply.export_ply(trimesh.Trimesh(vertices, faces, process=False))


def _text_to_doubles(body: bytes) -> bytes:
    """Packs the numbers as float64, so that one reader serves for text and binary files."""
    words = itertools.chain.from_iterable(line.split() for line in body.splitlines())
    return array("d", map(float, words)).tobytes()


def _read_columns(body: bytes, elements: list[Element]) -> dict[str, _Column]:
    """Every property of every element, under keys such as ``"vertex.x"``."""
    columns = {}
    start = 0
    for element in elements:
        if not element.num_rows or not element.properties:
            continue
        try:
            layout = _find_layout(body, start, element)
        except ValueError:
            raise ValueError(
                f"it is cut short or damaged within the {element.num_rows} {element.name} rows "
                "that its header declares"
            ) from None

        for index, (name, value_type, _) in enumerate(element.properties):
            counts = layout.counts[:, index]
            offsets = np.repeat(layout.offsets[:, index], counts)
            offsets += ragged_arange(counts) * value_type.itemsize
            canonical_name = name.replace("vertex_indices", "vertex_index")
            values = _gather(body, offsets, value_type)
            columns[f"{element.name}.{canonical_name}"] = _Column(values, counts)
        start = layout.end

    if body[start:].strip():
        raise ValueError("it holds more data than its header declares")
    return columns


def _find_layout(body: bytes, start: int, element: Element) -> _Layout:
    """Raises ``ValueError`` if the body does not hold all of the element's rows."""
    layout = _uniform_layout(body, start, element)
    has_lists = any(prop.length_type is not None for prop in element.properties)
    if layout is None and has_lists:
        layout = _walk_rows(body, start, element, element.num_rows)
    if layout is None or layout.end > len(body):
        raise ValueError("the rows run past the end")
    return layout


def _uniform_layout(body: bytes, start: int, element: Element) -> _Layout | None:
    """The layout if every row is like the first, which is much faster to check than to walk."""
    first_row = _walk_rows(body, start, element, num_rows=1)
    row_size = first_row.end - start
    end = start + row_size * element.num_rows
    if end > len(body):
        return None

    offsets = first_row.offsets + row_size * np.arange(element.num_rows)[:, None]
    counts = np.broadcast_to(first_row.counts, offsets.shape)
    for index, (_, _, length_type) in enumerate(element.properties):
        if length_type is not None:
            lengths = _gather(body, offsets[:, index] - length_type.itemsize, length_type)
            if (lengths != counts[:, index]).any():
                return None
    return _Layout(offsets, counts, end)


def _walk_rows(body: bytes, start: int, element: Element, num_rows: int) -> _Layout:
    """The layout of the first ``num_rows`` rows, found by reading the length of each list."""
    offsets = array("q")
    counts = array("q")
    position = start
    for _ in range(num_rows):
        for _, value_type, length_type in element.properties:
            count = 1
            if length_type is not None:
                count = _list_length(body, position, length_type)
                position += length_type.itemsize
            offsets.append(position)
            counts.append(count)
            position += count * value_type.itemsize

    shape = (num_rows, len(element.properties))
    return _Layout(np.reshape(offsets, shape), np.reshape(counts, shape), end=position)


def _list_length(body: bytes, offset: int, length_type: np.dtype) -> int:
    length = np.frombuffer(body, length_type, count=1, offset=offset).item()
    if not 0 <= length <= len(body) or length % 1:
        raise ValueError(f"{length} is not the length of a list")
    return int(length)


def _gather(body: bytes, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values that start at the byte ``offsets``, which need not be aligned."""
    num_starts = len(body) - dtype.itemsize + 1
    value_at_each_byte = np.ndarray(num_starts, dtype, buffer=body, strides=(1,))
    return value_at_each_byte[offsets]
