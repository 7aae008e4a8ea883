"""Emits LLVM instructions on single SIMD registers: shuffles, sums and the exponential."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

type Builder = Any  # an llvmlite IRBuilder
type Register = Any  # an llvmlite value of a vector type

I32 = ir.IntType(32)
I64 = ir.IntType(64)

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4


class _Precision(NamedTuple):
    bits: int
    mantissa_bits: int
    exponent_bias: int
    exp_degree: int
    """Of the Taylor series that reaches this precision."""
    exp_cutoff: int
    """Below this, ``exp`` gives 0."""


_SINGLE = _Precision(bits=32, mantissa_bits=23, exponent_bias=127, exp_degree=7, exp_cutoff=-70)
_DOUBLE = _Precision(bits=64, mantissa_bits=52, exponent_bias=1023, exp_degree=13, exp_cutoff=-600)


def _precision(register: Register) -> _Precision:
    return _SINGLE if register.type.element == ir.FloatType() else _DOUBLE


def constant(kind: ir.VectorType, value: float) -> Register:
    """A register with ``value`` in every lane."""
    return ir.Constant(kind, [value] * kind.count)


def shuffle(
    builder: Builder, first: Register, lanes: Sequence[int], second: Register = None
) -> Register:
    """Picks ``lanes`` from two registers laid end to end; the second is zero by default."""
    if second is None:
        second = ir.Constant(first.type, None)
    mask = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def splat(builder: Builder, scalar: Any, lanes: int) -> Register:
    """A register with a run-time ``scalar`` in each of its ``lanes``."""
    single = ir.Constant(ir.VectorType(scalar.type, 1), None)
    return shuffle(builder, builder.insert_element(single, scalar, I32(0)), [0] * lanes)


def resize(builder: Builder, register: Register, used: int, lanes: int) -> Register:
    """The first ``used`` lanes of a register, padded with zeros to ``lanes``."""
    if used == lanes == register.type.count:
        return register
    zero_lane = register.type.count  # the first of the shuffle's second operand
    padding = [zero_lane] * (lanes - used)
    return shuffle(builder, register, [*range(used), *padding])


def call_llvm(builder: Builder, name: str, *operands: Register) -> Register:
    """Calls ``llvm.<name>``, whose operands and result are float registers of one type."""
    kind = operands[0].type
    signature = ir.FunctionType(kind, [kind] * len(operands))
    symbol = f"llvm.{name}.v{kind.count}f{_precision(operands[0]).bits}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), operands)


def exp_of_lanes(builder: Builder, x: Register) -> Register:
    """``exp(x)`` for ``x <= 0``, as ``2^n exp(r)`` with ``x = n ln 2 + r`` and an integer ``n``."""
    precision = _precision(x)

    def number(value: float) -> Register:
        return constant(x.type, value)

    def multiply_add(a: Register, b: Register, c: Register) -> Register:
        return call_llvm(builder, "fmuladd", a, b, c)

    # Adding 1.5 * 2^mantissa_bits rounds n, and leaves it in the lowest bits with its bias.
    shifter = number(1.5 * 2**precision.mantissa_bits + precision.exponent_bias)
    shifted = multiply_add(x, number(1 / math.log(2)), shifter)
    n = builder.fsub(shifted, shifter)
    r = multiply_add(n, number(-_LN2_HIGH), x)
    r = multiply_add(n, number(-_LN2_LOW), r)

    series = number(1 / math.factorial(precision.exp_degree))
    for power in reversed(range(precision.exp_degree)):
        series = multiply_add(series, r, number(1 / math.factorial(power)))

    # Moving those lowest bits into the exponent makes 2^n.
    integers = ir.VectorType(ir.IntType(precision.bits), x.type.count)
    shifted_bits = builder.bitcast(shifted, integers)
    power_bits = builder.shl(shifted_bits, constant(integers, precision.mantissa_bits))
    result = builder.fmul(series, builder.bitcast(power_bits, x.type))

    negligible = builder.fcmp_ordered("<", x, number(precision.exp_cutoff))
    return builder.select(negligible, number(0), result)


def sum_each_register(builder: Builder, registers: list[Register]) -> Register:
    """One register whose lane ``i`` is the sum of ``registers[i]``. Their number is a power of 2.

    Each round joins the registers in pairs, and adds the upper half of each sum's lanes to the
    lower half. That takes far fewer shuffles than summing one register after another.
    """
    lanes_per_sum = registers[0].type.count
    while lanes_per_sum > 1 or len(registers) > 1:
        if len(registers) > 1:
            pairs = list(zip(registers[::2], registers[1::2], strict=True))
            lanes = range(2 * registers[0].type.count)
        else:
            pairs = [(registers[0], None)]
            lanes = range(registers[0].type.count)

        if lanes_per_sum == 1:
            registers = [shuffle(builder, first, lanes, second) for first, second in pairs]
            continue

        half = lanes_per_sum // 2
        lower_lanes = [lane for lane in lanes if lane % lanes_per_sum < half]
        upper_lanes = [lane + half for lane in lower_lanes]
        registers = []
        for first, second in pairs:
            lower = shuffle(builder, first, lower_lanes, second)
            upper = shuffle(builder, first, upper_lanes, second)
            registers.append(builder.fadd(lower, upper))
        lanes_per_sum = half
    return registers[0]
