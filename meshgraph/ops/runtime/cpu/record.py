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

        # For a number, None. For an array, its rank, whether it is clipped, and its null value.
        self._arrays = [
            (kind.rank, kind.clipped, (0,) * len(kind.fields)) if isinstance(kind, Array) else None
            for kind in kinds
        ]

    def pack(self, args: Sequence[Any]) -> bytes:
        """Numbers as they are, and each tensor as its ``Array.fields``: zeros for ``None``."""
        words = []
        for value, array in zip(args, self._arrays, strict=True):
            if array is None:
                words.append(value)
                continue
            rank, clipped, zeros = array
            if value is None:
                words += zeros
                continue

            words.append(value.data_ptr())
            if rank > 1:
                strides = value.stride()
                if len(strides) < rank:  # the missing dimensions are broadcast
                    words += zeros[: rank - len(strides)]
                words += strides
                words.pop()  # the last stride is always 1
            if clipped:
                words.append(value.shape[-1])
        return self._struct.pack(*words)

    def pack_table(self, rows: Sequence[Sequence[Any]]) -> Tensor:
        """The memory of a :class:`Table`. It does not keep the rows' tensors alive."""
        packed = b"".join(map(self.pack, rows))
        return torch.frombuffer(bytearray(packed), dtype=torch.uint8)
