"""A numba type for a small matrix that lives in SIMD registers, and its arithmetic.

Left to itself LLVM keeps accumulators in memory, uses half-width registers and calls a scalar
``exp``. A :class:`Vector` fixes its shape at compile time, so ``total += weigh(p, row)`` becomes a
straight run of fused multiply-adds. Operands of ``+ - * /`` are vectors of one shape, scalars, or
1 x 1 vectors, which are broadcast.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_BITS = 512 if "+avx512f" in _FEATURES else 256 if "+avx" in _FEATURES else 128
REGISTER_COUNT = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16

I32, I64 = ir.IntType(32), ir.IntType(64)
type Builder = Any  # an llvmlite IRBuilder
type Registers = list[Any]


class Vector(types.Type):
    """``rows`` x ``cols`` floats. Each row takes ``pieces`` registers of ``lanes`` lanes."""

    def __init__(self, dtype: types.Float, rows: int, cols: int) -> None:
        self.dtype, self.rows, self.cols = dtype, rows, cols
        self.lanes = min(REGISTER_BITS // dtype.bitwidth, 1 << (cols - 1).bit_length())
        self.pieces = -(-cols // self.lanes)
        self.element = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.register = ir.VectorType(self.element, self.lanes)
        super().__init__(f"Vector({dtype}, {rows}, {cols})")

    def split(self, builder: Builder, value: Any) -> Registers:
        return [builder.extract_value(value, i) for i in range(self.rows * self.pieces)]

    def join(self, builder: Builder, registers: Registers) -> Any:
        return cgutils.pack_array(builder, registers)

    def constant(self, value: float) -> Any:
        return ir.Constant(self.register, [value] * self.lanes)

    def used_lanes(self, piece: int) -> int:
        return min(self.lanes, self.cols - piece * self.lanes)

    def spread(self, context: Any, builder: Builder, value: Any, kind: Any) -> Registers:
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


def shuffle(builder: Builder, first: Any, lanes: Sequence[int], second: Any = None) -> Any:
    """Picks ``lanes`` from two registers laid end to end; the second is zero by default."""
    second = ir.Constant(first.type, None) if second is None else second
    mask = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def splat(builder: Builder, scalar: Any, lanes: int) -> Any:
    single = ir.Constant(ir.VectorType(scalar.type, 1), None)
    return shuffle(builder, builder.insert_element(single, scalar, I32(0)), [0] * lanes)


def resize(builder: Builder, register: Any, used: int, lanes: int) -> Any:
    """The first ``used`` lanes of a register, padded with zeros to ``lanes``."""
    if used == lanes == register.type.count:
        return register
    return shuffle(builder, register, [*range(used), *[register.type.count] * (lanes - used)])


def _common_shape(kinds: Sequence[Any]) -> Vector | None:
    if not all(isinstance(kind, Vector | types.Number) for kind in kinds):
        return None
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    wide = {kind for kind in vectors if kind.rows * kind.cols > 1} or vectors
    return wide.pop() if len(wide) == 1 else None


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation that applies ``emit(builder, shape, *registers)`` to each register."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        shape = signature.return_type
        pairs = zip(args, signature.args, strict=True)
        operands = [shape.spread(context, builder, value, kind) for value, kind in pairs]
        return shape.join(builder, [emit(builder, shape, *r) for r in zip(*operands, strict=True)])

    return generate


def _define_operator(symbol: Any, instruction: str) -> None:
    # "contract" allows fused multiply-adds and nothing else: NaN and infinity keep their meaning.
    generate = _lanewise(lambda b, _, x, y: getattr(b, instruction)(x, y, flags=["contract"]))
    type_callable(symbol)(lambda _: lambda x, y: _common_shape((x, y)))
    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(symbol, *pair)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


@intrinsic
def where_above(_: Any, x: Any, limit: Any, above: Any, otherwise: Any) -> Any:
    """``above`` in the lanes where ``x > limit``, and ``otherwise`` elsewhere, NaN included."""
    shape: Any = _common_shape((x, limit, above, otherwise))
    select = _lanewise(lambda b, _, u, v, yes, no: b.select(b.fcmp_ordered(">", u, v), yes, no))
    return shape(x, limit, above, otherwise), select


def _call(builder: Builder, name: str, shape: Vector, *args: Any) -> Any:
    signature = ir.FunctionType(shape.register, [shape.register] * len(args))
    symbol = f"llvm.{name}.v{shape.lanes}f{shape.dtype.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), args)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return x(x), _lanewise(lambda builder, shape, value: _call(builder, "sqrt", shape, value))


def _emit_exp(builder: Builder, shape: Vector, x: Any) -> Any:
    single = shape.dtype.bitwidth == 32
    mantissa, exponent_bias, degree, cutoff = (23, 127, 7, -70) if single else (52, 1023, 13, -600)
    ln2_high, ln2_low = 0.693359375, -2.1219444005469058e-4  # the first times n is exact

    def multiply_add(a: Any, b: Any, c: Any) -> Any:
        return _call(builder, "fmuladd", shape, a, b, c)

    # exp(x) = 2^n exp(r). Adding 1.5 * 2^mantissa rounds n and leaves it in the lowest bits.
    shifter = shape.constant(1.5 * 2**mantissa + exponent_bias)
    shifted = multiply_add(x, shape.constant(1 / math.log(2)), shifter)
    n = builder.fsub(shifted, shifter)
    r = multiply_add(n, shape.constant(-ln2_low), multiply_add(n, shape.constant(-ln2_high), x))
    series = shape.constant(1 / math.factorial(degree))
    for term in reversed(range(degree)):
        series = multiply_add(series, r, shape.constant(1 / math.factorial(term)))
    integers = ir.VectorType(ir.IntType(shape.dtype.bitwidth), shape.lanes)
    bits = builder.shl(builder.bitcast(shifted, integers), integers([mantissa] * shape.lanes))
    result = builder.fmul(series, builder.bitcast(bits, shape.register))
    negligible = builder.fcmp_ordered("<", x, shape.constant(cutoff))
    return builder.select(negligible, shape.constant(0), result)


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """``exp`` of ``x <= 0``. Tiny results become 0, since denormal products are slow."""
    return x(x), _lanewise(_emit_exp)


def _row_sums(builder: Builder, shape: Vector, registers: Registers) -> Any:
    """Sums each row's lanes, two rows a shuffle, into one register with a lane for each row."""
    result = Vector(shape.dtype, 1, shape.rows)
    tail = shape.used_lanes(shape.pieces - 1)
    rows = []
    for start in range(0, len(registers), shape.pieces):
        *whole, last = registers[start : start + shape.pieces]
        total = resize(builder, last, tail, shape.lanes)
        for register in whole:
            total = builder.fadd(total, register, flags=["contract"])
        rows.append(total)
    rows += [shape.constant(0)] * (result.lanes - len(rows))
    span = shape.lanes  # how many lanes still belong to one row
    while span > 1 or len(rows) > 1:
        pairs = list(zip(rows[::2], rows[1::2], strict=False)) or [(rows[0], None)]
        lanes = range(rows[0].type.count * min(len(rows), 2))
        if span == 1:
            rows = [shuffle(builder, a, lanes, b) for a, b in pairs]
            continue
        low = [lane for lane in lanes if lane % span < span // 2]
        span //= 2
        high = [lane + span for lane in low]
        rows = [
            builder.fadd(shuffle(builder, a, low, b), shuffle(builder, a, high, b))
            for a, b in pairs
        ]
    return result.join(builder, rows)


@intrinsic
def row_sums(_: Any, x: Any) -> Any:
    """``[rows, cols] -> [1, rows]``. There may be as many rows as a register has lanes."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        return _row_sums(builder, x, x.split(builder, args[0]))

    return Vector(x.dtype, 1, x.rows)(x), generate


@intrinsic
def weigh(_: Any, weights: Any, x: Any) -> Any:
    """Multiplies each row of ``x`` ``[rows, cols]`` by its entry in ``weights`` ``[1, rows]``."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        (factors,) = weights.split(builder, args[0])
        rows = [shuffle(builder, factors, [row] * x.lanes) for row in range(x.rows)]
        products = [
            builder.fmul(rows[i // x.pieces], register, flags=["contract"])
            for i, register in enumerate(x.split(builder, args[1]))
        ]
        return x.join(builder, products)

    return x(weights, x), generate


@intrinsic
def sum_like(_: Any, x: Any, like: Any) -> Any:
    """``x`` itself if it is shaped like ``like``, and its sum if that is 1 x 1."""

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        return args[0] if x == like else _row_sums(builder, x, x.split(builder, args[0]))

    return like(x, like), generate


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """The sum of each vector in a tuple of one-row vectors, as scalars."""
    shape = Vector(vectors.dtype.dtype, vectors.count, vectors.dtype.cols)

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, args[0])
        registers = [register for row in rows for register in vectors.dtype.split(builder, row)]
        sums = builder.extract_value(_row_sums(builder, shape, registers), 0)
        return cgutils.pack_array(
            builder, [builder.extract_element(sums, I32(i)) for i in range(shape.rows)]
        )

    return types.UniTuple(shape.dtype, shape.rows)(vectors), generate


@intrinsic
def evens(_: Any, x: Any) -> Any:
    """Every other lane of a row that fills two registers."""
    shape = Vector(x.dtype, 1, x.lanes)

    def generate(context: Any, builder: Builder, signature: Any, args: Any) -> Any:
        first, second = x.split(builder, args[0])
        return shape.join(builder, [shuffle(builder, first, range(0, x.cols, 2), second)])

    return shape(x), generate
