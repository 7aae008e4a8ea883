"""Batch normalisation followed by a leaky rectifier, in one pass each way plus one for sums."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.runtime.cpu.array import Array, block_shape, full, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.vector import REGISTER_BITS, sqrt, where_above

type Rows = Any  # [parts, M, C]
type Row = Any  # [C]
type Scalar = Any

_RUN = 32  # rows that are visited for one block of channels before the next block
_MOST_PARTS = 32


@inline
def rectify(x: Any, slope: float) -> Any:
    return where_above(x, 0, x, x * slope)


def _forward(
    task: int, thread: int, x: Rows, mean: Row, variance: Row, weight: Row, bias: Row,
    slope: Scalar, eps: float, out: Rows, rows: int, parts: int,
) -> None:  # fmt: skip
    end, leak = (task + 1) * rows // parts, slope[0]
    for first in range(task * rows // parts, end, _RUN):
        for c in range(0, x.size, block_shape(x)[1]):
            centre, gain, shift = mean[c], weight[c] / sqrt(variance[c] + eps), bias[c]
            for i in range(first, min(first + _RUN, end)):
                out[0, i, c] = rectify((x[0, i, c] - centre) * gain + shift, leak)


def _backward(
    task: int, thread: int, x: Rows, mean: Row, variance: Row, weight: Row, bias: Row,
    slope: Scalar, eps: float, grad_out: Rows, sums: Rows, grad_x: Rows, share: float, rows: int,
    parts: int,
) -> None:  # fmt: skip
    """Without ``grad_x``, adds to this part's gradients of the bias, the weight and the slope.

    With it, ``sums`` holds their totals, of which each row's statistics took ``share``.
    """
    end, leak = (task + 1) * rows // parts, slope[0]
    totals = starting_at(sums, 0 if grad_x else task)
    for first in range(task * rows // parts, end, _RUN):
        for c in range(0, x.size, block_shape(x)[1]):
            centre, spread = mean[c], 1 / sqrt(variance[c] + eps)
            gain, shift = weight[c] * spread, bias[c]
            of_bias = of_weight = of_slope = full(x, 0)
            if grad_x:
                of_bias, of_weight = totals[0, 0, c] * share, totals[0, 1, c] * spread * share
            for i in range(first, min(first + _RUN, end)):
                centred, incoming = x[0, i, c] - centre, grad_out[0, i, c]
                normalized = centred * gain + shift
                grad = where_above(normalized, 0, incoming, incoming * leak)
                if grad_x:
                    grad_x[0, i, c] = (grad - of_bias - centred * of_weight) * gain
                else:
                    of_bias += grad
                    of_weight += grad * centred
                    of_slope += where_above(normalized, 0, 0, incoming * normalized)
            if not grad_x:
                totals[0, 0, c] += of_bias
                totals[0, 1, c] += of_weight * spread
                totals[0, 2, c] += of_slope


@functools.cache
def _kernel(function: Any, dtype: torch.dtype) -> Kernel:
    block = (1, 2 * REGISTER_BITS // 8 // dtype.itemsize)
    rows, row = Array(dtype, 3, block, clipped=True), Array(dtype, 1, block, clipped=True)
    return Kernel(function, Rows=rows, Row=row, Scalar=Array(dtype, 1))


def _parts(x: Tensor) -> int:
    return min(_MOST_PARTS, -(-len(x) // (2 * _RUN)))


def forward(x: Tensor, *args: Any) -> None:
    """Takes the arguments of :func:`_forward` up to ``out``, which it fills."""
    _kernel(_forward, x.dtype)(_parts(x), thread_count(2 * x.numel()), x, *args, len(x), _parts(x))


def backward(x: Tensor, *args: Any, grad_x: Tensor, own_statistics: bool) -> Tensor:
    """Fills ``grad_x``, and returns the gradients ``[3, C]`` of the bias, weight and slope."""
    kernel, parts, threads = _kernel(_backward, x.dtype), _parts(x), thread_count(2 * x.numel())
    sums = x.new_zeros(parts, 3, x.shape[1])
    kernel(parts, threads, x, *args, sums, None, 0.0, len(x), parts)
    sums = sums.sum(0)
    kernel(parts, threads, x, *args, sums, grad_x, own_statistics / len(x), len(x), parts)
    return sums
