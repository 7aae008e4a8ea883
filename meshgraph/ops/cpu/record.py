"""Passes tuples of tensors and numbers to kernels as plain bytes."""

import operator
import struct
from collections.abc import Sequence
from typing import Any

import torch
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from torch import Tensor

from meshgraph.ops.cpu.array import Array
from meshgraph.ops.cpu.vector import I64, Builder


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
        self._arrays = [(k.rank, k.clipped) if isinstance(k, Array) else (0, False) for k in kinds]
        codes = [
            "d" if kind == types.float64 else "q" * max(rank + clipped, 1)
            for kind, (rank, clipped) in zip(kinds, self._arrays, strict=True)
        ]
        self._struct = struct.Struct("".join(codes))

    def pack(self, args: Sequence[Any]) -> bytes:
        words: list[Any] = []
        for arg, (rank, clipped) in zip(args, self._arrays, strict=True):
            if not rank:
                words.append(arg)
            elif arg is None:
                words += (0,) * (rank + clipped)
            else:
                words.append(arg.data_ptr())
                if rank > 1:
                    strides = arg.stride()
                    if len(strides) < rank:
                        words += (0,) * (rank - len(strides))
                    words += strides[:-1]
                if clipped:
                    words.append(arg.shape[-1])
        return self._struct.pack(*words)

    def pack_table(self, rows: Sequence[Sequence[Any]]) -> Tensor:
        """The memory of a :class:`Table`. It does not keep the rows' tensors alive."""
        return torch.frombuffer(bytearray(b"".join(map(self.pack, rows))), dtype=torch.uint8)
