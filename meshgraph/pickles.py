"""Reads arrays from pickles and pickled ``.npz`` files without running anything in them.

No class or function that a pickle names is imported. Each becomes an inert record of its arguments,
and arrays are then rebuilt from those by this module.
"""

import io
import os
import pickle
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO, override

import numpy as np
import scipy.sparse

MAX_BYTES = 4 << 30
"""The size limit for a pickle, or for an array once it is unzipped."""

_SPARSE_CLASSES = {"csc_matrix", "csc_array", "csr_matrix", "csr_array", "coo_matrix", "coo_array"}
# The names that a pickle may refer to, by package. Any of chumpy's is allowed too.
_ALLOWED_NAMES = {
    "numpy": {"_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"},
    "scipy": _SPARSE_CLASSES,
    "copyreg": {"_reconstructor"},
    "builtins": {"object", "set", "frozenset", "bytearray", "bytes"},
    "_codecs": {"encode"},
}
_PYTHON_2_NAMES = {"copy_reg": "copyreg", "__builtin__": "builtins"}


class _Record:
    """Stands in for a named global, and notes how the pickle calls and fills it."""

    name: str
    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any) -> Any:
        # copyreg._reconstructor(other_class, ...) is how old protocols make an instance of a class.
        record_class = args[0] if cls.name == "_reconstructor" else cls
        record: Any = object.__new__(record_class)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Gives a subclass of ``_Record`` for each allowed name, and refuses any other."""

    @override
    def find_class(self, module: str, name: str) -> Any:
        package = _PYTHON_2_NAMES.get(module, module).partition(".")[0]
        if package == "chumpy":
            name = "chumpy"  # its classes are told apart by their state
        elif name not in _ALLOWED_NAMES.get(package, ()):
            raise ValueError(f"it refers to {module}.{name}, and only arrays are read from pickles")
        return type("Record", (_Record,), {"name": name})


def _rebuild_array(data: Any, dtype_record: _Record, shape: Any, fortran: bool) -> np.ndarray:
    """An array in the machine's byte order, from its bytes or from a list of its objects."""
    type_code = dtype_record.args[0]
    byte_order = dtype_record.state[1]
    dtype = np.dtype(type_code).newbyteorder(byte_order)

    if dtype.hasobject:
        values = np.fromiter(map(_rebuild, data), object)
    else:
        buffer = _rebuild(data)
        if isinstance(buffer, str):
            buffer = buffer.encode("latin1")
        values = np.frombuffer(buffer, dtype)

    array = values.reshape(shape, order="F" if fortran else "C")
    return array.astype(dtype.newbyteorder("="))


def _rebuild_sparse(class_name: str, state: dict[str, Any]) -> scipy.sparse.csr_array:
    """The keys of ``state`` depend on the version of SciPy that wrote it."""
    shape = state.get("_shape") or state["shape"]
    if class_name.startswith("coo"):
        coordinates = state.get("coords") or (state["row"], state["col"])
        return scipy.sparse.csr_array((state["data"], tuple(coordinates)), shape)

    build = scipy.sparse.csc_array if class_name.startswith("csc") else scipy.sparse.csr_array
    matrix = build((state["data"], state["indices"], state["indptr"]), shape)
    matrix.check_format(full_check=True)
    return matrix.tocsr()


def _rebuild_chumpy(state: dict[str, Any]) -> np.ndarray:
    """A plain chumpy array holds its values ``x``. A ``Select`` picks ``idxs`` from another."""
    if "idxs" not in state:
        return np.asarray(_rebuild(state["x"]))
    source = _rebuild(state["a"]).ravel()
    selected = source[_rebuild(state["idxs"])]
    shape = _rebuild(state.get("preferred_shape")) or -1
    return selected.reshape(shape)


def _rebuild_record(record: _Record) -> Any:
    """What the call that ``record`` stands for would give, or ``None`` if that is not data."""
    match record.name:
        case "_reconstruct":  # an array, up to protocol 4
            shape, dtype, fortran, data = record.state[-4:]
            return _rebuild_array(data, dtype, shape, fortran)
        case "_frombuffer":  # an array in protocol 5
            data, dtype, shape, order = record.args[:4]
            array = _rebuild_array(data, dtype, shape, fortran=order == "F")
            if order == "K":  # dense, with the axes in an order that a fifth argument gives
                return array.transpose(record.args[4])
            return array
        case "scalar":
            dtype, data = record.args[:2]
            return _rebuild_array(data, dtype, shape=(), fortran=False).item()
        case "encode" | "bytes" | "bytearray":
            return _rebuild(record.args[0]) if record.args else b""
        case "chumpy":
            return _rebuild_chumpy(record.state)
        case name if name in _SPARSE_CLASSES:
            return _rebuild_sparse(name, _rebuild(record.state))
    return None


def _rebuild(item: Any) -> Any:
    """``item`` with every record in it replaced by its data. Tuples become lists."""
    if isinstance(item, dict):
        return {key: _rebuild(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_rebuild(value) for value in item]
    if isinstance(item, _Record):
        return _rebuild_record(item)
    return item


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it holds {size:,} bytes, and the limit is {MAX_BYTES:,}")


def _unpickle(stream: BinaryIO) -> Any:
    return _Unpickler(stream, encoding="latin1").load()  # latin1 keeps Python 2's raw bytes


def _read_npy(stream: BinaryIO) -> Any:
    """A ``.npy`` file is a header and then the values, or a pickle if they are objects."""
    npy = np.lib.format
    if npy.read_magic(stream) == (1, 0):
        _, _, dtype = npy.read_array_header_1_0(stream)
    else:
        _, _, dtype = npy.read_array_header_2_0(stream)

    if not dtype.hasobject:
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
    array = _rebuild(_unpickle(stream))
    return array if array.ndim else array.item()  # np.savez wraps a dictionary in a 0-D array


def _read_npz(file: BinaryIO, keys: Collection[str]) -> dict[str, Any]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for key in keys:
            name = f"{key}.npy"
            if name in archive.namelist():
                _check_size(archive.getinfo(name).file_size)
                arrays[key] = _read_npy(io.BytesIO(archive.read(name)))
    return arrays


def _read_pickle(file: BinaryIO, keys: Collection[str]) -> dict[str, Any]:
    _check_size(os.fstat(file.fileno()).st_size)
    content = _unpickle(file)
    if not isinstance(content, dict):
        raise ValueError("it does not hold a dictionary")
    return {key: _rebuild(content[key]) for key in keys if key in content}


def read_arrays(path: str | os.PathLike[str], keys: Collection[str]) -> dict[str, Any]:
    """Reads those of ``keys`` that a pickled dictionary or an ``.npz`` file has.

    Chumpy objects come back as NumPy arrays, and sparse matrices as ``scipy.sparse.csr_array``.

    Raises:
        ValueError: If the file is damaged, or names anything but arrays.
    """
    with Path(path).open("rb") as file:
        try:
            is_zip = file.peek(2).startswith(b"PK")
            return _read_npz(file, keys) if is_zip else _read_pickle(file, keys)
        except Exception as error:  # damaged pickles raise almost anything
            raise ValueError(f"{path} is not a readable .pkl or .npz file: {error}") from error
