"""The header of a PLY file, which declares the tables that its body holds."""

import re
from typing import Literal, NamedTuple

import numpy as np

_END_LINE = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\r|\n)", re.IGNORECASE)
_BYTE_ORDERS: dict[str, Literal["native", "little", "big"]] = {
    "ascii": "native",
    "binary_little_endian": "little",
    "binary_big_endian": "big",
}
_CLASSIC_TYPES = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "double": "float64",
}
_SIZED_TYPES = {*_CLASSIC_TYPES.values(), "int64", "uint64"}  # files use these names too


class Property(NamedTuple):
    """A column of a table. In each row it has one value, or a list that starts with its length."""

    name: str
    value_type: np.dtype
    length_type: np.dtype | None
    """``None`` unless it is a list."""


class Element(NamedTuple):
    """A table, such as ``vertex`` or ``face``."""

    name: str
    num_rows: int
    properties: list[Property]


class Header(NamedTuple):
    is_text: bool
    """Whether the body is ASCII. If so, every type is float64, whatever the file declares."""
    elements: list[Element]
    size: int
    """The header's length in bytes."""


def parse_header(content: bytes) -> Header:
    """Parses the header at the start of ``content``, which is the whole file."""
    end_line = _END_LINE.search(content)
    header_bytes = content[: end_line.start()] if end_line else b""
    text = header_bytes.decode("utf-8-sig", errors="replace").lower()
    if end_line is None or text.split()[:1] != ["ply"]:
        raise ValueError("it has no header from 'ply' to 'end_header' in plain ASCII")

    encoding = ""
    elements: list[Element] = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            match line.split():
                case ["format", name, *_] if name in _BYTE_ORDERS:
                    encoding = name
                case ["element", name, num_rows]:
                    elements.append(Element(name, int(np.uint32(num_rows)), properties=[]))
                case ["property", *words]:
                    elements[-1].properties.append(_parse_property(words, encoding))
                case ["format" | "element", *_]:
                    raise ValueError("its words do not fit its keyword")
        except (ValueError, LookupError, OverflowError):
            raise ValueError(f"header line {number}, {line[:60]!r}, is not valid PLY") from None
    return Header(is_text=encoding == "ascii", elements=elements, size=end_line.end())


def _parse_property(words: list[str], encoding: str) -> Property:
    match words:
        case ["list", length_type, value_type, name]:
            return Property(name, _dtype(value_type, encoding), _dtype(length_type, encoding))
        case [value_type, name]:
            return Property(name, _dtype(value_type, encoding), length_type=None)
    raise ValueError("a property needs a type and a name")


def _dtype(type_name: str, encoding: str) -> np.dtype:
    sized_name = _CLASSIC_TYPES.get(type_name, type_name)
    if sized_name not in _SIZED_TYPES:
        raise ValueError(f"{type_name} is not a type")
    if encoding == "ascii":
        return np.dtype(np.float64)
    return np.dtype(sized_name).newbyteorder(_BYTE_ORDERS[encoding])
