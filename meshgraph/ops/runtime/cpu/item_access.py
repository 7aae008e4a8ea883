"""Emits the LLVM instructions behind ``array[index]`` and ``array[index] = value``."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from meshgraph.ops.runtime.cpu.registers import I32, I64, Builder, Register, constant, resize, splat

_BFLOAT16_SHIFT = 16  # a bfloat16 is the upper half of a float32
_BELOW_HALF_A_STEP = 0x7FFF
_BFLOAT16_NAN = 0x7FC0
_ANY_ALIGNMENT = 1


class Piece(NamedTuple):
    """The memory of one of a block's registers."""

    pointer: Any
    column: int
    """Where it starts in the block."""
    lanes: int
    """How many of the register's lanes it fills."""


def _widen_bfloat16(builder: Builder, stored: Register, floats: ir.VectorType) -> Register:
    words = ir.VectorType(I32, stored.type.count)
    bits = builder.shl(builder.zext(stored, words), constant(words, _BFLOAT16_SHIFT))
    return builder.bitcast(bits, floats)


def _round_to_bfloat16(builder: Builder, value: Register, stored: ir.VectorType) -> Register:
    """To the nearest, and ties to even, as PyTorch does."""
    words = ir.VectorType(I32, value.type.count)
    shift = constant(words, _BFLOAT16_SHIFT)
    bits = builder.bitcast(value, words)
    is_odd = builder.and_(builder.lshr(bits, shift), constant(words, 1))
    rounding = builder.add(is_odd, constant(words, _BELOW_HALF_A_STEP))
    nearest = builder.lshr(builder.add(bits, rounding), shift)
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, constant(words, _BFLOAT16_NAN), nearest), stored)


class ItemAccess:
    """Emits the loads and stores of one item of an ``Array``.

    It takes the arguments of a numba code generator, for a call that starts with an array and an
    index.

    Attributes:
        pointer: To the item's first element.
        columns_left: In a clipped array, from there to the end of the last dimension.
    """

    def __init__(self, context: Any, builder: Builder, signature: Any, args: Any) -> None:
        self.context = context
        self.builder = builder
        self.array, index_type = signature.args[:2]
        address, *fields = cgutils.unpack_tuple(builder, args[0], len(self.array.fields))
        self.strides = [*fields[: self.array.rank - 1], I64(1)]

        index = self._full_index(args[1], index_type)
        self.pointer = builder.inttoptr(address, self.array.element.as_pointer())
        for position, stride in zip(index, self.strides, strict=True):
            self.pointer = builder.gep(self.pointer, [builder.mul(position, stride)])
        self.columns_left = builder.sub(fields[-1], index[-1]) if self.array.clipped else None

    def _full_index(self, index: Any, index_type: Any) -> list[Any]:
        """An int64 for each dimension, with 0 for those left out."""
        if isinstance(index_type, types.BaseTuple):
            given = list(zip(cgutils.unpack_tuple(self.builder, index), index_type, strict=True))
        else:
            given = [(index, index_type)]
        positions = [
            self.context.cast(self.builder, value, kind, types.int64) for value, kind in given
        ]
        return positions + [I64(0)] * (self.array.rank - len(positions))

    def pieces(self) -> list[Piece]:
        """Where each register of the block lies, row by row."""
        builder = self.builder
        block = self.array.item
        pieces = []
        for row in range(block.rows):
            row_offset = builder.mul(I64(row), self.strides[-2]) if row else I64(0)
            row_start = builder.gep(self.pointer, [row_offset])
            for piece in range(block.pieces):
                column = piece * block.lanes
                lanes = block.used_lanes(piece)
                start = builder.gep(row_start, [I64(column)])
                pointer_type = ir.VectorType(self.array.element, lanes).as_pointer()
                pieces.append(Piece(builder.bitcast(start, pointer_type), column, lanes))
        return pieces

    def load(self) -> Any:
        builder = self.builder
        if not self.array.block:
            value = builder.load(self.pointer)
            return value if self.array.storage_dtype.is_floating_point else builder.sext(value, I64)
        result = cgutils.alloca_once(builder, self.context.get_value_type(self.array.item))
        self._whole_or_masked(lambda masked: builder.store(self._load_block(masked), result))
        return builder.load(result)

    def store(self, value: Any, kind: Any) -> None:
        """Stores ``value``, whose numba type is ``kind``."""
        builder = self.builder
        if self.array.block:
            registers = self.array.item.spread(self.context, builder, value, kind)
            self._whole_or_masked(lambda masked: self._store_block(registers, masked))
            return
        value = self.context.cast(builder, value, kind, self.array.item)
        if not self.array.storage_dtype.is_floating_point:
            value = builder.trunc(value, self.array.element)
        builder.store(value, self.pointer)

    def _whole_or_masked(self, emit: Callable[..., Any]) -> None:
        """Emits a plain access, and for clipped arrays a masked one for a block that overhangs."""
        if not self.array.clipped:
            emit(masked=False)
            return
        fits = self.builder.icmp_signed(">=", self.columns_left, I64(self.array.item.cols))
        with self.builder.if_else(fits) as (if_it_fits, otherwise):
            with if_it_fits:
                emit(masked=False)
            with otherwise:
                emit(masked=True)

    def _load_block(self, masked: bool) -> Any:
        block = self.array.item
        registers = []
        for piece in self.pieces():
            if masked:
                zeros = ir.Constant(ir.VectorType(self.array.element, piece.lanes), None)
                args = [piece.pointer, I32(_ANY_ALIGNMENT), self._mask(piece), zeros]
                stored = self._call_masked("load", piece, args, returns=zeros.type)
            else:
                stored = self.builder.load(piece.pointer, align=_ANY_ALIGNMENT)
            registers.append(self._widen(resize(self.builder, stored, piece.lanes, block.lanes)))
        return block.join(self.builder, registers)

    def _store_block(self, registers: list[Register], masked: bool) -> None:
        for piece, register in zip(self.pieces(), registers, strict=True):
            stored = resize(self.builder, self._narrow(register), piece.lanes, piece.lanes)
            if masked:
                args = [stored, piece.pointer, I32(_ANY_ALIGNMENT), self._mask(piece)]
                self._call_masked("store", piece, args, returns=ir.VoidType())
            else:
                self.builder.store(stored, piece.pointer, align=_ANY_ALIGNMENT)

    def _mask(self, piece: Piece) -> Register:
        """Which of a piece's lanes lie inside the array."""
        builder = self.builder
        columns = list(range(piece.column, piece.column + piece.lanes))
        limit = splat(builder, builder.trunc(self.columns_left, I32), piece.lanes)
        return builder.icmp_signed("<", ir.Constant(limit.type, columns), limit)

    def _call_masked(self, action: str, piece: Piece, args: list[Any], returns: ir.Type) -> Any:
        name = f"llvm.masked.{action}.v{piece.lanes}{self.array.suffix}.p0"
        signature = ir.FunctionType(returns, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, args)

    def _widen(self, stored: Register) -> Register:
        """From the type in memory to the one that kernels compute in."""
        floats = ir.VectorType(self.array.item.element, stored.type.count)
        if self.array.storage_dtype == torch.bfloat16:
            return _widen_bfloat16(self.builder, stored, floats)
        if self.array.storage_dtype == torch.bool:
            return self.builder.uitofp(stored, floats)
        return self.builder.fpext(stored, floats)

    def _narrow(self, value: Register) -> Register:
        """The inverse of :meth:`_widen`."""
        stored = ir.VectorType(self.array.element, value.type.count)
        if self.array.storage_dtype == torch.bfloat16:
            return _round_to_bfloat16(self.builder, value, stored)
        return self.builder.fptrunc(value, stored)
