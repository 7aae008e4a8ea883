"""Stanford PLY, text and binary.

trimesh's reader assumes that all polygons have the corner count of the first, which is not what
Blender writes, so it only serves for writing.
"""

import re
from array import array
from typing import NamedTuple

import numpy as np

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_TYPES |= {np.dtype(code).name: code for code in (*_TYPES.values(), "i8", "u8")}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class _Property(NamedTuple):
    name: str
    value: np.dtype
    length: np.dtype | None  # of a list


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


def _parse_header(header: str) -> tuple[bool, list[_Element]]:
    """Whether the body is text, and its elements. Text is read as if it were a run of doubles."""
    form, elements = "", []

    def dtype(name: str) -> np.dtype:
        declared = _BYTE_ORDERS[form] + _TYPES[name]
        return np.dtype("f8" if form == "ascii" else declared)

    for number, line in enumerate(header.lower().splitlines(), 1):
        try:
            match line.split():
                case ["format", form, *_]:
                    dtype("int")
                case ["element", name, rows]:
                    elements.append(_Element(name, int(np.uint32(rows)), []))
                case ["property", "list", length, value, name]:
                    elements[-1].properties.append(_Property(name, dtype(value), dtype(length)))
                case ["property", value, name]:
                    elements[-1].properties.append(_Property(name, dtype(value), None))
                case ["format" | "element" | "property", *_]:
                    raise ValueError
        except (ValueError, LookupError, OverflowError):
            raise ValueError(f"header line {number}, {line[:60]!r}, is not valid PLY") from None
    return form == "ascii", elements


def _list_length(body: bytes, offset: int, length: np.dtype) -> int:
    count = np.frombuffer(body, length, 1, offset).item()
    if not 0 <= count <= len(body) or count % 1:
        raise ValueError
    return int(count)


def _walk(body: bytes, offset: int, element: _Element, rows: int) -> tuple[np.ndarray, int]:
    """The offset and value count of each property in each row ``[rows, P, 2]``, and the end."""
    spans = array("q")
    for _ in range(rows):
        for _, value, length in element.properties:
            count = 1 if length is None else _list_length(body, offset, length)
            offset += 0 if length is None else length.itemsize
            spans.extend((offset, count))
            offset += count * value.itemsize
    return np.array(spans).reshape(rows, -1, 2), offset


def _gather(body: bytes, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ndarray(len(body) - dtype.itemsize + 1, dtype, body, strides=(1,))[offsets]


def _locate(body: bytes, offset: int, element: _Element) -> tuple[np.ndarray, int]:
    """Like :func:`_walk` over all rows, and fast when every row is laid out like the first."""
    spans, end = _walk(body, offset, element, 1)
    step = end - offset
    if offset + step * element.rows <= len(body):
        spans = spans + np.arange(element.rows)[:, None, None] * np.array([step, 0])
        if all(
            (_gather(body, spans[:, i, 0] - length.itemsize, length) == spans[0, i, 1]).all()
            for i, (_, _, length) in enumerate(element.properties)
            if length is not None
        ):
            return spans, offset + step * element.rows
    if all(length is None for _, _, length in element.properties):
        raise ValueError
    spans, end = _walk(body, offset, element, element.rows)
    if end > len(body):
        raise ValueError
    return spans, end


def parse(content: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices ``[N, 3]``, all polygons' corners in a row, and each polygon's corner count."""
    end = re.search(rb"(?i)[\r\n][ \t]*end_header[ \t]*(\r\n|\r|\n)", content)
    header = content[: end.start() if end else 0].decode("utf-8-sig", errors="replace")
    if not end or header.lower().split()[:1] != ["ply"]:
        raise ValueError("it has no header from 'ply' to 'end_header' in plain ASCII")
    is_text, elements = _parse_header(header)
    body = content[end.end() :]
    if is_text:
        words = (word for line in body.splitlines() for word in line.split())
        body = array("d", map(float, words)).tobytes()
    offset, values, sizes = 0, {}, {}
    for element in (element for element in elements if element.rows and element.properties):
        try:
            spans, offset = _locate(body, offset, element)
        except ValueError:
            raise ValueError(
                f"it is cut short or damaged within the {element.rows} {element.name} rows "
                "that its header declares"
            ) from None
        for (name, value, _), (starts, counts) in zip(
            element.properties, spans.transpose(1, 2, 0), strict=True
        ):
            within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            offsets = np.repeat(starts, counts) + within * value.itemsize
            key = f"{element.name}.{name.replace('vertex_indices', 'vertex_index')}"
            values[key], sizes[key] = _gather(body, offsets, value), counts
    if body[offset:].strip():
        raise ValueError("it holds more data than its header declares")
    if not {"vertex.x", "vertex.y", "vertex.z"} <= values.keys():
        raise ValueError("it has no vertices with x, y and z")
    corners = values.get("face.vertex_index", np.zeros(0))
    if not (np.abs(corners) < 2**32).all() or (corners % 1).any():
        raise ValueError("a face's vertex number is not a whole number")
    vertices = np.stack([values[f"vertex.{axis}"] for axis in "xyz"], axis=1)
    return vertices, corners.astype(np.int64), sizes.get("face.vertex_index", np.zeros(0, int))


def serialize(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    import trimesh

    return trimesh.exchange.ply.export_ply(trimesh.Trimesh(vertices, faces, process=False))
