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
from meshgraph.ops.runtime.cpu.vector import I64, Builder


class Table(types.Type):
    """Records laid end to end, passed as their address. ``table[i]`` is a tuple."""

    def __init__(self, row: types.BaseTuple) -> None:
        self.row = row
        super().__init__(f"Table({row})")


@register_model(Table)
class _TableModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Table) -> None:
        super().__init__(manager, kind, I64)


def _load(context: Any, builder: Builder, row: Any, address: Any, index: Any) -> Any:
    first = builder.inttoptr(address, context.get_value_type(row).as_pointer())
    return builder.load(builder.gep(first, [index]), align=8)


@type_callable(operator.getitem)
def _type_row(_: Any) -> Any:
    return lambda table, index: table.row if isinstance(table, Table) else None


@lower_builtin(operator.getitem, Table, types.Integer)
def _row(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
    return _load(context, builder, signature.return_type, *args)


@intrinsic
def read_record(_: Any, address: Any, kind: Any) -> Any:
    """Reads the tuple of type ``kind`` at ``address``."""
    row = kind.instance_type
    return row(address, kind), lambda context, builder, _, args: _load(
        context, builder, row, args[0], I64(0)
    )


class Record:
    """The C layout of a tuple of arrays, integers and floats."""

    def __init__(self, kinds: Sequence[Any]) -> None:
        self.type = types.Tuple(tuple(kinds))
        self.table = Table(self.type)
        sizes = [k.rank + k.clipped if isinstance(k, Array) else 0 for k in kinds]
        self._addresses = [place for place, size in enumerate(sizes) if size == 1]
        # Last first, so that widening one to several words does not move those still to come.
        self._strided = [(i, k.rank, k.clipped) for i, k in enumerate(kinds) if sizes[i] > 1][::-1]
        codes = [
            "d" if kind == types.float64 else "q" * max(size, 1)
            for kind, size in zip(kinds, sizes, strict=True)
        ]
        self._struct = struct.Struct("".join(codes))

    def pack(self, args: Sequence[Any]) -> bytes:
        words = list(args)
        for place in self._addresses:
            words[place] = 0 if (arg := args[place]) is None else arg.data_ptr()
        for place, rank, clipped in self._strided:
            if (arg := args[place]) is None:
                words[place : place + 1] = (0,) * (rank + clipped)
                continue
            strides = arg.stride()[:-1] if rank > 1 else ()
            array = (arg.data_ptr(), *(0,) * (rank - 1 - len(strides)), *strides)
            words[place : place + 1] = (*array, arg.shape[-1]) if clipped else array
        return self._struct.pack(*words)

    def pack_table(self, rows: Sequence[Sequence[Any]]) -> Tensor:
        """The memory of a :class:`Table`. It does not keep the rows' tensors alive."""
        return torch.frombuffer(bytearray(b"".join(map(self.pack, rows))), dtype=torch.uint8)
