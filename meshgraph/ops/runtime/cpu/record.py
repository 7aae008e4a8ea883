"""Passes tuples of tensors and numbers to kernels as plain bytes."""

import operator
import struct
from collections.abc import Sequence
from typing import Any

import torch
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from torch import Tensor

from meshgraph.ops.runtime.cpu.array import Array
from meshgraph.ops.runtime.cpu.registers import I64, Builder


class Table(types.Type):
    """Records laid end to end, passed as their address. ``table[i]`` is a tuple."""

    def __init__(self, row: types.BaseTuple) -> None:
        self.row = row
        super().__init__(f"Table({row})")


@register_model(Table)
class _TableModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Table) -> None:
        super().__init__(manager, kind, I64)


def _load_row(context: Any, builder: Builder, row: Any, address: Any, index: Any) -> Any:
    first = builder.inttoptr(address, context.get_value_type(row).as_pointer())
    return builder.load(builder.gep(first, [index]), align=8)


@type_callable(operator.getitem)
def _type_row(_: Any) -> Any:
    return lambda table, index: table.row if isinstance(table, Table) else None


@lower_builtin(operator.getitem, Table, types.Integer)
def _row(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
    address, index = args
    return _load_row(context, builder, signature.return_type, address, index)


@intrinsic
def read_record(_: Any, address: Any, kind: Any) -> Any:
    """Reads the tuple of type ``kind`` at ``address``."""
    row = kind.instance_type

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        return _load_row(context, builder, row, args[0], I64(0))

    return row(address, kind), generate


def _struct_code(kind: Any) -> str:
    """The format of a value's 64-bit words, for :mod:`struct`."""
    if isinstance(kind, Array):
        return "q" * len(kind.fields)
    return "d" if kind == types.float64 else "q"


class Record:
    """The C layout of a tuple of arrays, integers and floats.

    Attributes:
        type: The numba type of one such tuple.
        table: The numba type of many, as :meth:`pack_table` lays them out.
    """

    def __init__(self, kinds: Sequence[Any]) -> None:
        self.type = types.Tuple(tuple(kinds))
        self.table = Table(self.type)
        self._struct = struct.Struct("".join(map(_struct_code, kinds)))

        self._one_word_arrays: list[int] = []
        self._longer_arrays: list[tuple[int, int, bool]] = []
        for place, kind in enumerate(kinds):
            if not isinstance(kind, Array):
                continue
            if len(kind.fields) == 1:
                self._one_word_arrays.append(place)
            else:
                self._longer_arrays.append((place, kind.rank, kind.clipped))
        # Last first, so that widening one to several words does not move those still to come.
        self._longer_arrays.reverse()

    def pack(self, args: Sequence[Any]) -> bytes:
        """Numbers as they are, and each tensor as its ``Array.fields``: zeros for ``None``."""
        words = list(args)
        for place in self._one_word_arrays:
            tensor = args[place]
            words[place] = 0 if tensor is None else tensor.data_ptr()

        for place, rank, clipped in self._longer_arrays:
            tensor = args[place]
            if tensor is None:
                fields = (0,) * (rank + 1 if clipped else rank)
            else:
                strides = tensor.stride()[:-1] if rank > 1 else ()
                broadcast_strides = (0,) * (rank - 1 - len(strides))
                fields = (tensor.data_ptr(), *broadcast_strides, *strides)
                if clipped:
                    fields += (tensor.shape[-1],)
            words[place : place + 1] = fields
        return self._struct.pack(*words)

    def pack_table(self, rows: Sequence[Sequence[Any]]) -> Tensor:
        """The memory of a :class:`Table`. It does not keep the rows' tensors alive."""
        packed = b"".join(map(self.pack, rows))
        return torch.frombuffer(bytearray(packed), dtype=torch.uint8)
