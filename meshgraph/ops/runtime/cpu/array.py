"""A numba type for a tensor's memory that is read and written a :class:`Vector` at a time.

``array[i, j]`` is the block that starts at that index; omitted indices are 0. Half precision and
masks are widened to float32 on loading and rounded on storing. Nothing is bounds-checked, so the
ops check every index and shape before they launch a kernel. A ``None`` argument is a false array.
"""

import operator
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

from meshgraph.ops.runtime.cpu.vector import I32, I64, Builder, Vector, resize, splat

_ELEMENTS = {
    torch.float64: (ir.DoubleType(), "f64"),
    torch.float32: (ir.FloatType(), "f32"),
    torch.float16: (ir.HalfType(), "f16"),
    torch.bfloat16: (ir.IntType(16), "i16"),
    torch.bool: (ir.IntType(8), "i8"),
    torch.int32: (I32, "i32"),
    torch.int64: (I64, "i64"),
}


class Array(types.Type):
    """A tensor of ``rank`` dimensions, the last of which has stride 1.

    Args:
        dtype: What the memory holds.
        rank: Tensors with fewer dimensions are broadcast over the leading ones.
        block: The rows and columns of an item, over the last two dimensions. Without it, items
            are scalars.
        clipped: Whether a block may overhang the last dimension, whose length is then
            ``array.size``. The overhang reads as zero and is not written.
        real: What a mask is widened to.
    """

    def __init__(
        self,
        dtype: torch.dtype,
        rank: int,
        block: tuple[int, int] | None = None,
        clipped: bool = False,
        real: torch.dtype = torch.float32,
    ) -> None:
        self.stored, self.rank, self.block, self.clipped = dtype, rank, block, clipped
        self.element, self.suffix = _ELEMENTS[dtype]
        wide = types.float64 if torch.float64 in (dtype, real) else types.float32
        scalar = wide if dtype.is_floating_point else types.int64
        self.item: Any = Vector(wide, *block) if block else scalar
        super().__init__(f"Array({dtype}, {rank}, {self.item}, {clipped})")


@register_model(Array)
class _ArrayModel(models.StructModel):
    def __init__(self, manager: Any, kind: Array) -> None:
        names = ["address", *(f"stride{i}" for i in range(kind.rank - 1))] + ["size"] * kind.clipped
        super().__init__(manager, kind, [(name, types.int64) for name in names])


make_attribute_wrapper(Array, "size", "size")


class _Access:
    """Emits the loads and stores of one item."""

    def __init__(self, context: Any, builder: Builder, signature: Any, args: Any) -> None:
        self.builder = builder
        self.kind, index_kind = signature.args[:2]
        address, *fields = cgutils.unpack_tuple(builder, args[0], len(args[0].type.elements))
        self.strides = [*fields[: self.kind.rank - 1], I64(1)]
        if isinstance(index_kind, types.BaseTuple):
            pairs = list(zip(cgutils.unpack_tuple(builder, args[1]), index_kind, strict=True))
        else:
            pairs = [(args[1], index_kind)]
        index = [context.cast(builder, value, kind, types.int64) for value, kind in pairs]
        index += [I64(0)] * (self.kind.rank - len(index))
        self.pointer = builder.inttoptr(address, self.kind.element.as_pointer())
        for position, stride in zip(index, self.strides, strict=True):
            self.pointer = builder.gep(self.pointer, [builder.mul(position, stride)])
        self.room = builder.sub(fields[-1], index[-1]) if self.kind.clipped else None

    def pieces(self) -> list[tuple[Any, int, int]]:
        """The pointer, first column and used lanes of each register."""
        builder, shape, pieces = self.builder, self.kind.item, []
        for row in range(shape.rows):
            offset = builder.mul(I64(row), self.strides[-2]) if row else I64(0)
            for piece in range(shape.pieces):
                column, used = piece * shape.lanes, shape.used_lanes(piece)
                pointer = builder.gep(builder.gep(self.pointer, [offset]), [I64(column)])
                kind = ir.VectorType(self.kind.element, used).as_pointer()
                pieces.append((builder.bitcast(pointer, kind), column, used))
        return pieces

    def _masked(self, action: str, column: int, used: int, before: list, after: list) -> Any:
        builder = self.builder
        columns = ir.VectorType(I32, used)(list(range(column, column + used)))
        room = splat(builder, builder.trunc(self.room, I32), used)
        args = [*before, I32(1), builder.icmp_signed("<", columns, room), *after]
        signature = ir.FunctionType(
            after[0].type if after else ir.VoidType(), [a.type for a in args]
        )
        name = f"llvm.masked.{action}.v{used}{self.kind.suffix}.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)

    def _widen(self, raw: Any) -> Any:
        builder, count = self.builder, raw.type.count
        floats = ir.VectorType(self.kind.item.element, count)
        if self.kind.stored == torch.bfloat16:
            words = ir.VectorType(I32, count)
            return builder.bitcast(
                builder.shl(builder.zext(raw, words), words([16] * count)), floats
            )
        if self.kind.stored == torch.bool:
            return builder.uitofp(raw, floats)
        return builder.fpext(raw, floats)

    def _narrow(self, value: Any) -> Any:
        builder, count = self.builder, value.type.count
        stored = ir.VectorType(self.kind.element, count)
        if self.kind.stored != torch.bfloat16:
            return builder.fptrunc(value, stored)
        words = ir.VectorType(I32, count)
        bits, sixteen = builder.bitcast(value, words), words([16] * count)
        odd = builder.and_(builder.lshr(bits, sixteen), words([1] * count))
        nearest = builder.lshr(
            builder.add(bits, builder.add(odd, words([0x7FFF] * count))), sixteen
        )
        is_nan = builder.fcmp_unordered("uno", value, value)
        return builder.trunc(builder.select(is_nan, words([0x7FC0] * count), nearest), stored)

    def _load_block(self, masked: bool) -> Any:
        builder, shape, registers = self.builder, self.kind.item, []
        for pointer, column, used in self.pieces():
            if masked:
                zero = ir.Constant(ir.VectorType(self.kind.element, used), None)
                raw = self._masked("load", column, used, [pointer], [zero])
            else:
                raw = builder.load(pointer, align=1)
            registers.append(self._widen(resize(builder, raw, used, shape.lanes)))
        return shape.join(builder, registers)

    def _store_block(self, registers: list[Any], masked: bool) -> None:
        for (pointer, column, used), register in zip(self.pieces(), registers, strict=True):
            raw = resize(self.builder, self._narrow(register), used, used)
            if masked:
                self._masked("store", column, used, [raw, pointer], [])
            else:
                self.builder.store(raw, pointer, align=1)

    def _clip(self, emit: Any) -> None:
        """Emits a plain access, and for clipped arrays a masked one for the last block."""
        if not self.kind.clipped:
            emit(False)
            return
        fits = self.builder.icmp_signed(">=", self.room, I64(self.kind.item.cols))
        with self.builder.if_else(fits) as branches:
            for branch, masked in zip(branches, (False, True), strict=True):
                with branch:
                    emit(masked)

    def load(self, context: Any) -> Any:
        builder = self.builder
        if not self.kind.block:
            value = builder.load(self.pointer)
            return value if self.kind.stored.is_floating_point else builder.sext(value, I64)
        result = cgutils.alloca_once(builder, context.get_value_type(self.kind.item))
        self._clip(lambda masked: builder.store(self._load_block(masked), result))
        return builder.load(result)

    def store(self, context: Any, value: Any, kind: Any) -> None:
        builder = self.builder
        if self.kind.block:
            registers = self.kind.item.spread(context, builder, value, kind)
            self._clip(lambda masked: self._store_block(registers, masked))
            return
        value = context.cast(builder, value, kind, self.kind.item)
        if not self.kind.stored.is_floating_point:
            value = builder.trunc(value, self.kind.element)
        builder.store(value, self.pointer)


@type_callable(operator.getitem)
def _type_load(_: Any) -> Any:
    return lambda array, index: array.item if isinstance(array, Array) else None


@lower_builtin(operator.getitem, Array, types.Any)
def _load(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
    return _Access(context, builder, signature, args).load(context)


@type_callable(operator.setitem)
def _type_store(_: Any) -> Any:
    return lambda array, index, value: types.none if isinstance(array, Array) else None


@lower_builtin(operator.setitem, Array, types.Any, types.Any)
def _store(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
    _Access(context, builder, signature, args).store(context, args[2], signature.args[2])
    return context.get_dummy_value()


@type_callable(bool)
def _type_given(_: Any) -> Any:
    return lambda array: types.boolean if isinstance(array, Array) else None


@lower_builtin(bool, Array)
def _given(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
    return builder.icmp_signed("!=", builder.extract_value(args[0], 0), I64(0))


@intrinsic
def full(_: Any, array: Any, value: Any) -> Any:
    """A vector shaped like an item of ``array``, filled with ``value``."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        return array.item.join(builder, array.item.spread(context, builder, args[1], value))

    return array.item(array, value), generate


@intrinsic
def block_shape(_: Any, array: Any) -> Any:
    """The rows and columns of an item, as compile-time constants."""
    shape = types.UniTuple(types.int64, 2)
    return shape(array), lambda _, builder, *__: cgutils.pack_array(
        builder, [*map(I64, array.block)]
    )


@intrinsic(prefer_literal=True)
def reblock(_: Any, array: Any, rows: Any, cols: Any) -> Any:
    """The same memory with items of another shape, given by constants."""
    kind = Array(array.stored, array.rank, (rows.literal_value, cols.literal_value), array.clipped)
    return kind(array, rows, cols), lambda _, __, ___, args: args[0]


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Asks the cache for ``array[index]``."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        byte = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, I32, I32, I32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        access = _Access(context, builder, signature, args)
        for pointer, column, _ in access.pieces() if array.block else [(access.pointer, 0, 1)]:
            if column * array.stored.itemsize % 64 == 0:
                builder.call(hint, [builder.bitcast(pointer, byte), I32(0), I32(2), I32(1)])

    return types.void(array, index), generate


@intrinsic
def starting_at(_: Any, array: Any, index: Any) -> Any:
    """The part of ``array`` that begins at ``index``."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        access = _Access(context, builder, signature, args)
        part = builder.insert_value(args[0], builder.ptrtoint(access.pointer, I64), 0)
        return builder.insert_value(part, access.room, array.rank) if array.clipped else part

    return array(array, index), generate


@intrinsic
def clipped_to(_: Any, array: Any, size: Any) -> Any:
    """The same memory, with a last dimension of ``size`` that blocks may overhang."""
    kind = Array(array.stored, array.rank, array.block, clipped=True)

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        fields = [builder.extract_value(args[0], i) for i in range(array.rank)]
        return cgutils.make_anonymous_struct(builder, [*fields, args[1]])

    return kind(array, types.int64), generate
