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
from typing import Any, override

import numpy as np
import scipy.sparse

MAX_BYTES = 4 << 30
"""The largest pickle or unpacked array."""

_HARMLESS = {
    "numpy": {"_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"},
    "scipy": {f"{form}_{kind}" for form in ("csc", "csr", "coo") for kind in ("matrix", "array")},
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
        record: Any = object.__new__(args[0] if cls.name == "_reconstructor" else cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    @override
    def find_class(self, module: str, name: str) -> Any:
        package = _PYTHON_2_NAMES.get(module, module).partition(".")[0]
        if package != "chumpy" and name not in _HARMLESS.get(package, ()):
            raise ValueError(f"it refers to {module}.{name}, and only arrays are read from pickles")
        return type("Record", (_Record,), {"name": "chumpy" if package == "chumpy" else name})


def _from_bytes(data: Any, dtype: _Record, shape: Any, fortran: bool) -> np.ndarray:
    kind = np.dtype(dtype.args[0]).newbyteorder(dtype.state[1])
    if kind.hasobject:
        flat = np.fromiter(map(_rebuild, data), object)
    else:
        data = _rebuild(data)
        flat = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, kind)
    return flat.reshape(shape, order="F" if fortran else "C").astype(kind.newbyteorder("="))


def _sparse(form: str, state: dict[str, Any]) -> scipy.sparse.csr_array:
    shape = state.get("_shape") or state["shape"]
    if form == "coo":
        index = state.get("coords") or (state["row"], state["col"])
        return scipy.sparse.csr_array((state["data"], tuple(index)), shape)
    build = scipy.sparse.csc_array if form == "csc" else scipy.sparse.csr_array
    matrix = build((state["data"], state["indices"], state["indptr"]), shape)
    matrix.check_format(full_check=True)
    return matrix.tocsr()


def _chumpy(state: dict[str, Any]) -> np.ndarray:
    if "idxs" not in state:
        return np.asarray(_rebuild(state["x"]))
    chosen = _rebuild(state["a"]).ravel()[_rebuild(state["idxs"])]  # chumpy's Select
    return chosen.reshape(_rebuild(state.get("preferred_shape")) or -1)


def _rebuild(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _rebuild(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_rebuild(value) for value in item]
    if not isinstance(item, _Record):
        return item
    match item.name:
        case "_reconstruct":
            shape, dtype, fortran, data = item.state[-4:]
            return _from_bytes(data, dtype, shape, fortran)
        case "_frombuffer":
            data, dtype, shape, order = item.args[:4]
            if order == "K":  # dense, with the axes in another order
                return _from_bytes(data, dtype, shape, False).transpose(item.args[4])
            return _from_bytes(data, dtype, shape, order == "F")
        case "scalar":
            return _from_bytes(item.args[1], item.args[0], (), False).item()
        case "encode" | "bytes" | "bytearray":
            return _rebuild(item.args[0]) if item.args else b""
        case "chumpy":
            return _chumpy(item.state)
        case name if name in _HARMLESS["scipy"]:
            return _sparse(name[:3], _rebuild(item.state))
    return None


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it holds {size:,} bytes, and the limit is {MAX_BYTES:,}")


def _unpickle(stream: Any) -> Any:
    return _Unpickler(stream, encoding="latin1").load()  # latin1 keeps Python 2's raw bytes


def _read_member(archive: zipfile.ZipFile, name: str) -> Any:
    _check_size(archive.getinfo(name).file_size)
    stream, npy = io.BytesIO(archive.read(name)), np.lib.format
    first_version = npy.read_magic(stream) == (1, 0)
    header = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(stream)
    if not header[2].hasobject:
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
    array = _rebuild(_unpickle(stream))
    return array if array.ndim else array.item()


def read_arrays(path: str | os.PathLike[str], keys: Collection[str]) -> dict[str, Any]:
    """Reads those of ``keys`` that a pickled dictionary or an ``.npz`` file has.

    Chumpy objects come back as NumPy arrays, and sparse matrices as ``scipy.sparse.csr_array``.

    Raises:
        ValueError: If the file is damaged, or names anything but arrays.
    """
    with Path(path).open("rb") as file:
        try:
            if file.peek(2).startswith(b"PK"):
                with zipfile.ZipFile(file) as archive:
                    present = [key for key in keys if f"{key}.npy" in archive.namelist()]
                    return {key: _read_member(archive, f"{key}.npy") for key in present}
            _check_size(os.fstat(file.fileno()).st_size)
            content = _unpickle(file)
            if not isinstance(content, dict):
                raise ValueError("it does not hold a dictionary")
            return {key: _rebuild(content[key]) for key in keys if key in content}
        except Exception as error:  # damaged pickles raise almost anything
            raise ValueError(f"{path} is not a readable .pkl or .npz file: {error}") from error
