"""One convolution of a chain, on one band of rows.

A channel's band is a "plane": its rows end to end. Pixels lie along the vectors and weights are
broadcast, so the layers' own tensors are read where they are. Nothing is packed or folded
beforehand, and nothing can go stale.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, get_type_hints

import numpy as np
from numba import types

from meshgraph.ops.linear.cpu import KINDS, LANES, WIDTH, multiply
from meshgraph.ops.runtime.cpu.array import clipped_to, reblock, starting_at
from meshgraph.ops.runtime.cpu.kernel import inline
from meshgraph.ops.runtime.cpu.record import Record
from meshgraph.ops.runtime.cpu.vector import evens, where_above

# The kernel gives these names their numba types.
type Scalars = Any
type Matrix = Any
type Panels = Any
type Line = Any

_TWO_VECTORS = 2 * LANES
_ZERO = np.float32(0)


class Step(NamedTuple):
    """A :class:`~meshgraph.ops.convolution.Convolution` as the kernel reads it."""

    weight: Scalars
    bias: Scalars
    norm_mean: Scalars
    norm_variance: Scalars
    norm_weight: Scalars
    norm_bias: Scalars
    norm_eps: float
    low: float
    high: float
    stride: int
    reach: int
    """From the middle tap to the outer ones: the dilation of a 3x3 kernel, and 0 for a 1x1."""
    depthwise: int
    in_channels: int
    out_channels: int
    in_height: int
    in_width: int


_FIELD_KINDS = {Scalars: KINDS["Scalars"], float: types.float64, int: types.int64}
STEP_RECORD = Record([_FIELD_KINDS[hint] for hint in get_type_hints(Step).values()])
"""How a :class:`Step` lies in memory."""


class Rows(NamedTuple):
    """The rows from ``start`` up to, but not including, ``stop``."""

    start: int
    stop: int


@inline
def input_rows(step: Step, rows: Rows) -> Rows:
    """The rows that ``step`` reads to give the output ``rows``."""
    start = rows.start * step.stride - step.reach
    stop = (rows.stop - 1) * step.stride + step.reach + 1
    return Rows(max(start, 0), min(stop, step.in_height))


@inline
def _scale_and_shift(step: Step, channel: int) -> tuple[float, float]:
    """A channel's bias and batch normalisation as one affine map."""
    scale = 1.0
    shift = step.bias[channel] if step.bias else 0.0
    if step.norm_mean:
        scale = step.norm_weight[channel] / math.sqrt(step.norm_variance[channel] + step.norm_eps)
        shift = (shift - step.norm_mean[channel]) * scale + step.norm_bias[channel]
    return scale, shift


@inline
def _clamp(x: Any, low: float, high: float) -> Any:
    """Keeps NaN, as PyTorch's does."""
    at_least_low = where_above(low, x, low, x)
    return where_above(x, high, high, at_least_low)


@inline
def _load(planes: Panels, channel: int, start: int, stride: int) -> Any:
    """A vector of pixels that lie 1 or 2 apart."""
    if stride == 1:
        return reblock(planes, 1, LANES)[0, channel, start]
    return evens(reblock(planes, 1, _TWO_VECTORS)[0, channel, start])


@inline
def depthwise(
    step: Step, stride: int, source: Panels, target: Panels, columns: Line, rows: Rows
) -> None:
    """A whole depthwise 3x3 step, from ``source``, which holds the :func:`input_rows`.

    Args:
        stride: The step's, as a constant, so that it costs no branch in the inner loop.
        columns: The numbers 0, 1, 2 and so on, to tell which lanes lie outside the image.
    """
    reach = step.reach
    width = step.in_width
    out_width = (width - 1) // stride + 1
    top = input_rows(step, rows).start
    out = reblock(target, 1, LANES)

    for c in range(step.in_channels):
        taps = starting_at(step.weight, 9 * c)
        scale, shift = _scale_and_shift(step, c)
        for row in range(rows.start, rows.stop):
            # A row outside the image is replaced by the middle one, with weights of 0.
            y = row * stride
            has_above = y >= reach
            has_below = y + reach < step.in_height
            middle_row = (y - top) * width
            upper_row = middle_row - has_above * reach * width
            lower_row = middle_row + has_below * reach * width
            w0, w1, w2 = (taps[0], taps[1], taps[2]) if has_above else (_ZERO, _ZERO, _ZERO)
            w3, w4, w5 = taps[3], taps[4], taps[5]
            w6, w7, w8 = (taps[6], taps[7], taps[8]) if has_below else (_ZERO, _ZERO, _ZERO)

            for x in range(0, out_width, LANES):
                upper = upper_row + x * stride
                middle = middle_row + x * stride
                lower = lower_row + x * stride
                left = (
                    w0 * _load(source, c, upper - reach, stride)
                    + w3 * _load(source, c, middle - reach, stride)
                    + w6 * _load(source, c, lower - reach, stride)
                )
                total = (
                    w1 * _load(source, c, upper, stride)
                    + w4 * _load(source, c, middle, stride)
                    + w7 * _load(source, c, lower, stride)
                )
                right = (
                    w2 * _load(source, c, upper + reach, stride)
                    + w5 * _load(source, c, middle + reach, stride)
                    + w8 * _load(source, c, lower + reach, stride)
                )

                # Taps beyond the image's left and right edges count as 0.
                column = columns[x] * stride
                left = where_above(column, reach - 1, left, 0)
                right = where_above(width - reach, column, right, 0)
                total += left + right
                pixel = (row - rows.start) * out_width + x
                out[0, c, pixel] = _clamp(total * scale + shift, step.low, step.high)


@inline
def unfold(step: Step, source: Panels, target: Panels, columns: Line, rows: Rows) -> None:
    """Nine shifted planes for each channel, on which a 3x3 convolution is a matrix product.

    The arguments are those of :func:`depthwise`.
    """
    stride = step.stride
    width = step.in_width
    out_width = (width - 1) // stride + 1
    top = input_rows(step, rows).start
    out = reblock(target, 1, LANES)

    for plane in range(9 * step.in_channels):
        channel = plane // 9
        dy = (plane % 9 // 3 - 1) * step.reach
        dx = (plane % 3 - 1) * step.reach
        for row in range(rows.start, rows.stop):
            y = row * stride + dy
            is_inside = 0 <= y < step.in_height
            start = (y - top) * width + dx if is_inside else 0
            end_column = width - dx if is_inside else 0

            for x in range(0, out_width, LANES):
                column = columns[x] * stride
                value = _load(source, channel, start + x * stride, stride)
                value = where_above(column, -1 - dx, value, 0)  # 0 to the left of the image
                value = where_above(end_column, column, value, 0)  # and to its right
                out[0, plane, (row - rows.start) * out_width + x] = value


class Workspace(NamedTuple):
    """What :func:`dense` needs besides its operands."""

    panel: Panels
    """One thread's scratch for the matrix product."""
    affine: Scalars
    """One thread's scratch for the scale and the shift of each channel."""
    no_bias: Matrix
    """An absent array, for the matrix product's bias."""


@inline
def dense(
    step: Step,
    planes: Matrix,
    result: Matrix,
    residual: Matrix,
    adds_residual: bool,
    workspace: Workspace,
) -> None:
    """A 1x1 step, or a 3x3 one on unfolded planes. Each tile is finished while it is in L1."""
    panel, affine, no_bias = workspace
    depth = 9 * step.in_channels if step.reach else step.in_channels
    is_affine = bool(step.bias) or bool(step.norm_mean)
    is_clamped = step.low > -math.inf or step.high < math.inf
    channels_to_finish = step.out_channels if adds_residual or is_affine or is_clamped else 0
    for c in range(channels_to_finish):
        affine[2 * c], affine[2 * c + 1] = _scale_and_shift(step, c)

    for pixel in range(0, result.size, WIDTH):
        tile = starting_at(planes, (0, 0, pixel))
        tile = clipped_to(tile, min(tile.size, WIDTH))
        out = starting_at(result, (0, 0, pixel))
        multiply(step.weight, depth, 1, tile, no_bias, out, panel, step.out_channels, depth)
        for c in range(channels_to_finish):
            value = _clamp(out[0, c] * affine[2 * c] + affine[2 * c + 1], step.low, step.high)
            out[0, c] = value + residual[0, c, pixel] if adds_residual else value
