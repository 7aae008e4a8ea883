"""A numba type for a tensor's memory that is read and written a :class:`Vector` at a time.

``array[i, j]`` is the block that starts at that index; omitted indices are 0. Half precision and
masks are widened to float32 on loading and rounded on storing. Nothing is bounds-checked, so the
ops check every index and shape before they launch a kernel.

A ``None`` argument becomes a null pointer, for which ``if array:`` is false.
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

from meshgraph.ops.runtime.cpu.item_access import ItemAccess
from meshgraph.ops.runtime.cpu.registers import I32, I64, Builder
from meshgraph.ops.runtime.cpu.vector import Vector

CACHE_LINE = 64  # bytes

# Each dtype's type in LLVM, and how the names of LLVM's intrinsics spell that.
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
        mask_dtype: What a mask is widened to.

    Attributes:
        item: The numba type of ``array[...]``.
        fields: The names of the int64 words that a value of this type is made of.
    """

    def __init__(
        self,
        dtype: torch.dtype,
        rank: int,
        block: tuple[int, int] | None = None,
        clipped: bool = False,
        mask_dtype: torch.dtype = torch.float32,
    ) -> None:
        self.storage_dtype = dtype
        self.rank = rank
        self.block = block
        self.clipped = clipped
        self.element, self.suffix = _ELEMENTS[dtype]

        self.fields = ["address", *(f"stride{axis}" for axis in range(rank - 1))]
        if clipped:
            self.fields.append("size")

        float_type = types.float64 if torch.float64 in (dtype, mask_dtype) else types.float32
        scalar_type = float_type if dtype.is_floating_point else types.int64
        self.item: Any = Vector(float_type, *block) if block else scalar_type
        super().__init__(f"Array({dtype}, {rank}, {self.item}, {clipped})")


@register_model(Array)
class _ArrayModel(models.StructModel):
    def __init__(self, manager: Any, kind: Array) -> None:
        super().__init__(manager, kind, [(name, types.int64) for name in kind.fields])


make_attribute_wrapper(Array, "size", "size")


@type_callable(operator.getitem)
def _type_load(_: Any) -> Any:
    return lambda array, index: array.item if isinstance(array, Array) else None


@lower_builtin(operator.getitem, Array, types.Any)
def _load(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
    return ItemAccess(context, builder, signature, args).load()


@type_callable(operator.setitem)
def _type_store(_: Any) -> Any:
    return lambda array, index, value: types.none if isinstance(array, Array) else None


@lower_builtin(operator.setitem, Array, types.Any, types.Any)
def _store(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
    ItemAccess(context, builder, signature, args).store(value=args[2], kind=signature.args[2])
    return context.get_dummy_value()


@type_callable(bool)
def _type_is_given(_: Any) -> Any:
    return lambda array: types.boolean if isinstance(array, Array) else None


@lower_builtin(bool, Array)
def _is_given(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
    (array,) = args
    address = builder.extract_value(array, signature.args[0].fields.index("address"))
    return builder.icmp_signed("!=", address, I64(0))


@intrinsic
def full(_: Any, array: Any, value: Any) -> Any:
    """A vector shaped like an item of ``array``, filled with ``value``."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        _array, filling = args
        registers = array.item.spread(context, builder, filling, value)
        return array.item.join(builder, registers)

    return array.item(array, value), generate


@intrinsic
def block_shape(_: Any, array: Any) -> Any:
    """The rows and columns of an item, as compile-time constants."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [I64(length) for length in array.block])

    return types.UniTuple(types.int64, 2)(array), generate


@intrinsic(prefer_literal=True)
def reblock(_: Any, array: Any, rows: Any, cols: Any) -> Any:
    """The same memory with items of another shape, given by constants."""
    result = Array(
        array.storage_dtype, array.rank, (rows.literal_value, cols.literal_value), array.clipped
    )

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        return args[0]

    return result(array, rows, cols), generate


def _emit_prefetch(builder: Builder, pointer: Any) -> None:
    byte_pointer = ir.IntType(8).as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [byte_pointer, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for_reading = I32(0)
    into_second_level = I32(2)
    as_data = I32(1)
    address = builder.bitcast(pointer, byte_pointer)
    builder.call(function, [address, for_reading, into_second_level, as_data])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Asks the cache for ``array[index]``."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> None:
        access = ItemAccess(context, builder, signature, args)
        if not array.block:
            _emit_prefetch(builder, access.pointer)
            return
        for piece in access.pieces():
            if piece.column * array.storage_dtype.itemsize % CACHE_LINE == 0:
                _emit_prefetch(builder, piece.pointer)

    return types.void(array, index), generate


@intrinsic
def starting_at(_: Any, array: Any, index: Any) -> Any:
    """The part of ``array`` that begins at ``index``."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        access = ItemAccess(context, builder, signature, args)
        address = builder.ptrtoint(access.pointer, I64)
        part = builder.insert_value(args[0], address, array.fields.index("address"))
        if array.clipped:
            part = builder.insert_value(part, access.columns_left, array.fields.index("size"))
        return part

    return array(array, index), generate


@intrinsic
def clipped_to(_: Any, array: Any, size: Any) -> Any:
    """The same memory, with a last dimension of ``size`` that blocks may overhang."""
    result = Array(array.storage_dtype, array.rank, array.block, clipped=True)

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        address_and_strides = [builder.extract_value(args[0], i) for i in range(array.rank)]
        return cgutils.make_anonymous_struct(builder, [*address_and_strides, args[1]])

    return result(array, types.int64), generate
