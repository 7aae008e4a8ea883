"""Batch normalisation and PReLU: one pass forward, and two backward (sums, then grad_x)."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.normalization.gradient import NormPReLUInputs
from meshgraph.ops.runtime.cpu.array import Array, block_shape, full, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.vector import REGISTER_BITS, sqrt, where_above
from meshgraph.ops.runtime.memory import dense_rows

type Rows = Any  # [parts or 1, rows, C]; an item is a block of channels
type Row = Any  # [C]
type Scalar = Any  # [1]

_CHUNK_ROWS = 32  # rows that are visited for one block of channels before the next block
_MIN_ROWS_PER_PART = 2 * _CHUNK_ROWS
_MAX_PARTS = 32
_REGISTERS_PER_BLOCK = 2

# The backward pass sums three gradients. These are their rows in `sums`.
_BIAS, _WEIGHT, _SLOPE = range(3)


@inline
def rectify(x: Any, slope: float) -> Any:
    """Leaky ReLU."""
    return where_above(x, 0, x, x * slope)


def _forward(
    task: int,
    thread: int,
    x: Rows,
    mean: Row,
    variance: Row,
    weight: Row,
    bias: Row,
    slope: Scalar,
    eps: float,
    out: Rows,
    rows: int,
    parts: int,
) -> None:
    """A task takes one of the ``parts`` of the rows."""
    end = (task + 1) * rows // parts
    negative_slope = slope[0]
    for first_row in range(task * rows // parts, end, _CHUNK_ROWS):
        for c in range(0, x.size, block_shape(x)[1]):
            channel_mean = mean[c]
            gain = weight[c] / sqrt(variance[c] + eps)
            shift = bias[c]
            for i in range(first_row, min(first_row + _CHUNK_ROWS, end)):
                out[0, i, c] = rectify((x[0, i, c] - channel_mean) * gain + shift, negative_slope)


def _backward(
    task: int,
    thread: int,
    x: Rows,
    mean: Row,
    variance: Row,
    weight: Row,
    bias: Row,
    slope: Scalar,
    eps: float,
    grad_out: Rows,
    sums: Rows,
    grad_x: Rows,
    row_share: float,
    rows: int,
    parts: int,
) -> None:
    """Runs twice. Without ``grad_x``, it adds to this part's ``sums``.

    With ``grad_x``, it fills that from the ``sums`` of all parts. ``row_share`` is one row's
    weight in the mean and variance: ``1 / rows`` for batch statistics, and 0 for running ones.
    """
    end = (task + 1) * rows // parts
    negative_slope = slope[0]
    totals = starting_at(sums, 0 if grad_x else task)
    for first_row in range(task * rows // parts, end, _CHUNK_ROWS):
        for c in range(0, x.size, block_shape(x)[1]):
            channel_mean = mean[c]
            inverse_std = 1 / sqrt(variance[c] + eps)
            gain = weight[c] * inverse_std
            shift = bias[c]

            bias_term = weight_term = slope_term = full(x, 0)
            if grad_x:
                bias_term = totals[0, _BIAS, c] * row_share
                weight_term = totals[0, _WEIGHT, c] * inverse_std * row_share

            for i in range(first_row, min(first_row + _CHUNK_ROWS, end)):
                centred = x[0, i, c] - channel_mean
                grad = grad_out[0, i, c]
                normalized = centred * gain + shift
                grad_normalized = where_above(normalized, 0, grad, grad * negative_slope)
                if grad_x:
                    grad_x[0, i, c] = (grad_normalized - bias_term - centred * weight_term) * gain
                else:
                    bias_term += grad_normalized
                    weight_term += grad_normalized * centred
                    slope_term += where_above(normalized, 0, 0, grad * normalized)

            if not grad_x:
                totals[0, _BIAS, c] += bias_term
                totals[0, _WEIGHT, c] += weight_term * inverse_std
                totals[0, _SLOPE, c] += slope_term


@functools.cache
def _kernel(function: Any, dtype: torch.dtype) -> Kernel:
    lanes = REGISTER_BITS // 8 // dtype.itemsize
    block = (1, _REGISTERS_PER_BLOCK * lanes)
    return Kernel(
        function,
        Rows=Array(dtype, 3, block, clipped=True),
        Row=Array(dtype, 1, block, clipped=True),
        Scalar=Array(dtype, 1),
    )


def _count_parts(rows: int) -> int:
    return min(_MAX_PARTS, -(-rows // _MIN_ROWS_PER_PART))


def _parameters(inputs: NormPReLUInputs) -> tuple[Any, ...]:
    """The arguments of both kernels from ``mean`` to ``eps``."""
    tensors = (inputs.mean, inputs.variance, inputs.weight, inputs.bias, inputs.slope)
    return (*map(dense_rows, tensors), inputs.eps)


def forward(inputs: NormPReLUInputs, out: Tensor) -> None:
    """Fills ``out``, which is contiguous."""
    x = dense_rows(inputs.x.flatten(0, -2))
    rows = x.shape[0]
    parts = _count_parts(rows)
    threads = thread_count(2 * x.numel())
    kernel = _kernel(_forward, x.dtype)
    kernel(parts, threads, x, *_parameters(inputs), out.flatten(0, -2), rows, parts)


def backward(inputs: NormPReLUInputs, grad_out: Tensor, grad_x: Tensor) -> Tensor:
    """Fills ``grad_x``, and returns the gradients ``[3, C]`` of the bias, weight and slope."""
    x = dense_rows(inputs.x.flatten(0, -2))
    rows, channels = x.shape
    parts = _count_parts(rows)
    threads = thread_count(2 * x.numel())
    kernel = _kernel(_backward, x.dtype)
    common = (x, *_parameters(inputs), dense_rows(grad_out.flatten(0, -2)))
    row_share = 1 / rows if inputs.own_statistics else 0.0

    sums_by_part = x.new_zeros(parts, 3, channels)
    kernel(parts, threads, *common, sums_by_part, None, row_share, rows, parts)
    sums = sums_by_part.sum(0)
    kernel(parts, threads, *common, sums, grad_x.flatten(0, -2), row_share, rows, parts)
    return sums
