"""A numba type for a small matrix that lives in SIMD registers, and its arithmetic.

Left to itself LLVM keeps accumulators in memory, uses half-width registers and calls a scalar
``exp``. A :class:`Vector` fixes its shape at compile time, so ``total += weigh(p, row)`` becomes a
straight run of fused multiply-adds. Operands of ``+ - * /`` are vectors of one shape, scalars, or
1 x 1 vectors, which are broadcast.

Kernels call the functions marked ``@intrinsic`` without the first argument. Numba runs each at
compile time on the types of the arguments, and it returns a signature and a code generator.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.cpu.registers import (
    I32,
    Builder,
    Register,
    call_llvm,
    exp_of_lanes,
    resize,
    shuffle,
    splat,
    sum_each_register,
)

_FEATURES = probes.numba_cpu_features()
if "+avx512f" in _FEATURES:
    REGISTER_BITS = 512
elif "+avx" in _FEATURES:
    REGISTER_BITS = 256
else:
    REGISTER_BITS = 128
REGISTER_COUNT = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16

# This allows fused multiply-adds and nothing else: NaN and infinity keep their meaning.
_CONTRACT = ["contract"]


class Vector(types.Type):
    """``rows`` x ``cols`` floats. Each row takes ``pieces`` registers of ``lanes`` lanes."""

    def __init__(self, dtype: types.Float, rows: int, cols: int) -> None:
        self.dtype = dtype
        self.rows = rows
        self.cols = cols
        next_power_of_two = 1 << (cols - 1).bit_length()
        self.lanes = min(REGISTER_BITS // dtype.bitwidth, next_power_of_two)
        self.pieces = -(-cols // self.lanes)
        self.element = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.register = ir.VectorType(self.element, self.lanes)
        super().__init__(f"Vector({dtype}, {rows}, {cols})")

    def split(self, builder: Builder, value: Any) -> list[Register]:
        """The registers of a value of this type, row by row."""
        return [builder.extract_value(value, i) for i in range(self.rows * self.pieces)]

    def join(self, builder: Builder, registers: list[Register]) -> Any:
        """The inverse of :meth:`split`."""
        return cgutils.pack_array(builder, registers)

    def used_lanes(self, piece: int) -> int:
        """How many lanes of a row's register hold columns. Only the last may have spare ones."""
        return min(self.lanes, self.cols - piece * self.lanes)

    def spread(self, context: Any, builder: Builder, value: Any, kind: Any) -> list[Register]:
        """The registers of ``value``, of numba type ``kind``, broadcast to this shape."""
        if kind == self:
            return self.split(builder, value)
        if isinstance(kind, Vector):
            register = shuffle(builder, kind.split(builder, value)[0], [0] * self.lanes)
        else:
            register = splat(builder, context.cast(builder, value, kind, self.dtype), self.lanes)
        return [register] * (self.rows * self.pieces)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.register, kind.rows * kind.pieces))


def _common_shape(*kinds: Any) -> Vector | None:
    """The type that operands are broadcast to, or ``None`` if there is no such vector."""
    if not all(isinstance(kind, Vector | types.Number) for kind in kinds):
        return None
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    larger_than_one = {kind for kind in vectors if kind.rows * kind.cols > 1}
    shapes = larger_than_one or vectors
    return shapes.pop() if len(shapes) == 1 else None


def _lanewise(emit: Callable[..., Register]) -> Callable[..., Any]:
    """Code generation that calls ``emit(builder, *operands)`` for each register of the result."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        shape = signature.return_type
        typed_args = zip(args, signature.args, strict=True)
        operands = [shape.spread(context, builder, value, kind) for value, kind in typed_args]
        results = [emit(builder, *registers) for registers in zip(*operands, strict=True)]
        return shape.join(builder, results)

    return generate


def _define_operator(instruction: str, *operators: Any) -> None:
    """Makes Python's ``operators`` apply an LLVM instruction to vectors."""

    def emit(builder: Builder, left: Register, right: Register) -> Register:
        return getattr(builder, instruction)(left, right, flags=_CONTRACT)

    def make_typer(context: Any) -> Any:
        return lambda left, right: _common_shape(left, right)

    for symbol in operators:
        type_callable(symbol)(make_typer)
        for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(symbol, *operands)(_lanewise(emit))


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)


@intrinsic
def where_above(_: Any, x: Any, limit: Any, above: Any, otherwise: Any) -> Any:
    """``above`` in the lanes where ``x > limit``, and ``otherwise`` elsewhere, NaN included."""

    def emit(builder: Builder, x: Any, limit: Any, above: Any, otherwise: Any) -> Register:
        return builder.select(builder.fcmp_ordered(">", x, limit), above, otherwise)

    shape: Any = _common_shape(x, limit, above, otherwise)
    return shape(x, limit, above, otherwise), _lanewise(emit)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    """The square root of each lane."""
    return x(x), _lanewise(lambda builder, register: call_llvm(builder, "sqrt", register))


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """``exp`` of ``x <= 0``. Tiny results become 0, since denormal products are slow."""
    return x(x), _lanewise(exp_of_lanes)


def _row_sums(builder: Builder, shape: Vector, registers: list[Register]) -> Register:
    """One register with a lane for each row's sum."""
    lanes_in_last = shape.used_lanes(shape.pieces - 1)
    rows = []
    for start in range(0, len(registers), shape.pieces):
        *whole, last = registers[start : start + shape.pieces]
        total = resize(builder, last, lanes_in_last, shape.lanes)
        for register in whole:
            total = builder.fadd(total, register, flags=_CONTRACT)
        rows.append(total)

    zero_rows = Vector(shape.dtype, 1, shape.rows).lanes - len(rows)
    rows += [ir.Constant(shape.register, None)] * zero_rows
    return sum_each_register(builder, rows)


@intrinsic
def row_sums(_: Any, x: Any) -> Any:
    """``[rows, cols] -> [1, rows]``. There may be as many rows as a register has lanes."""
    result = Vector(x.dtype, 1, x.rows)

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        return result.join(builder, [_row_sums(builder, x, x.split(builder, args[0]))])

    return result(x), generate


@intrinsic
def weigh(_: Any, weights: Any, x: Any) -> Any:
    """Multiplies each row of ``x`` ``[rows, cols]`` by its entry in ``weights`` ``[1, rows]``."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        (all_weights,) = weights.split(builder, args[0])
        row_weights = [shuffle(builder, all_weights, [row] * x.lanes) for row in range(x.rows)]
        products = [
            builder.fmul(row_weights[i // x.pieces], register, flags=_CONTRACT)
            for i, register in enumerate(x.split(builder, args[1]))
        ]
        return x.join(builder, products)

    return x(weights, x), generate


@intrinsic
def sum_like(_: Any, x: Any, like: Any) -> Any:
    """``x`` itself if it is shaped like ``like``, and its sum if that is 1 x 1."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        if x == like:
            return args[0]
        return like.join(builder, [_row_sums(builder, x, x.split(builder, args[0]))])

    return like(x, like), generate


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """The sum of each vector in a tuple of one-row vectors, as scalars."""
    row_type = vectors.dtype
    stacked = Vector(row_type.dtype, vectors.count, row_type.cols)

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        registers = []
        for row in cgutils.unpack_tuple(builder, args[0]):
            registers += row_type.split(builder, row)
        sums = _row_sums(builder, stacked, registers)
        scalars = [builder.extract_element(sums, I32(row)) for row in range(stacked.rows)]
        return cgutils.pack_array(builder, scalars)

    return types.UniTuple(stacked.dtype, stacked.rows)(vectors), generate


@intrinsic
def evens(_: Any, x: Any) -> Any:
    """Every other lane of a row that fills two registers."""
    result = Vector(x.dtype, 1, x.lanes)

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        first, second = x.split(builder, args[0])
        return result.join(builder, [shuffle(builder, first, range(0, x.cols, 2), second)])

    return result(x), generate
