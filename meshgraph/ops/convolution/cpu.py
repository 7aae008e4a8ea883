"""Runs a chain of convolutions over bands of rows.

Pixels lie along the vectors and weights are broadcast, so the layers' own tensors are read where
they are: nothing is packed or folded beforehand, and nothing can go stale.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import types
from torch import Tensor

from meshgraph.ops.convolution import MAX_DILATION, Convolution
from meshgraph.ops.linear import cpu as matmul
from meshgraph.ops.linear.cpu import LANES, WIDTH, multiply
from meshgraph.ops.runtime.cpu.array import Array, clipped_to, reblock, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.record import Record
from meshgraph.ops.runtime.cpu.vector import evens, where_above
from meshgraph.ops.runtime.memory import allocate

type Steps = Any
type Matrix = Any
type Panels = Any
type Line = Any
type Scalars = Any

_PAIR, _ZERO = 2 * LANES, np.float32(0)
_MARGIN = MAX_DILATION + 3 * 16  # reads may pass either end of a plane; those lanes are not used
_BAND_FLOATS, _LEAST_ROWS = 400_000, 10  # what stays in the cache; thinner bands are mostly overlap
_STEP = Record([*[matmul.KINDS["Scalars"]] * 6, *[types.float64] * 3, *[types.int64] * 7])


@inline
def _input_rows(step: Any, first: int, last: int) -> tuple[int, int]:
    stride, reach, height = step[9], step[10], step[14]
    return max(first * stride - reach, 0), min((last - 1) * stride + reach + 1, height)


@inline
def _affine(step: Any, channel: int) -> tuple[float, float]:
    bias, mean, variance, gain, offset, eps = step[1:7]
    scale, shift = 1.0, bias[channel] if bias else 0.0
    if mean:
        scale = gain[channel] / math.sqrt(variance[channel] + eps)
        shift = (shift - mean[channel]) * scale + offset[channel]
    return scale, shift


@inline
def _clamp(x: Any, low: float, high: float) -> Any:
    return where_above(x, high, high, where_above(low, x, low, x))


@inline
def _load(planes: Panels, channel: int, start: int, stride: int) -> Any:
    if stride == 1:
        return reblock(planes, 1, LANES)[0, channel, start]
    return evens(reblock(planes, 1, _PAIR)[0, channel, start])


@inline
def _depthwise(
    step: Any,
    stride: int,
    source: Panels,
    target: Panels,
    columns: Line,
    top: int,
    first: int,
    last: int,
) -> None:
    low, high, _, reach, _, channels, _, height, width = step[7:]
    out, narrow = reblock(target, 1, LANES), (width - 1) // stride + 1
    for c in range(channels):
        w, (scale, shift) = starting_at(step[0], 9 * c), _affine(step, c)
        for row in range(first, last):
            y = row * stride
            # A row outside the image is replaced by the middle one, with weights of 0.
            up, down = y >= reach, y + reach < height
            middle = (y - top) * width
            above, below = middle - up * reach * width, middle + down * reach * width
            w0, w1, w2 = (w[0], w[1], w[2]) if up else (_ZERO, _ZERO, _ZERO)
            w3, w4, w5 = w[3], w[4], w[5]
            w6, w7, w8 = (w[6], w[7], w[8]) if down else (_ZERO, _ZERO, _ZERO)
            for x in range(0, narrow, LANES):
                a, m, b = above + x * stride, middle + x * stride, below + x * stride
                left = (
                    w0 * _load(source, c, a - reach, stride)
                    + w3 * _load(source, c, m - reach, stride)
                    + w6 * _load(source, c, b - reach, stride)
                )
                total = (
                    w1 * _load(source, c, a, stride)
                    + w4 * _load(source, c, m, stride)
                    + w7 * _load(source, c, b, stride)
                )
                right = (
                    w2 * _load(source, c, a + reach, stride)
                    + w5 * _load(source, c, m + reach, stride)
                    + w8 * _load(source, c, b + reach, stride)
                )
                column = columns[x] * stride
                total += where_above(column, reach - 1, left, 0) + where_above(
                    width - reach, column, right, 0
                )
                out[0, c, (row - first) * narrow + x] = _clamp(total * scale + shift, low, high)


@inline
def _unfold(
    step: Any, source: Panels, target: Panels, columns: Line, top: int, first: int, last: int
) -> None:
    """Nine shifted planes for each channel, on which a 3x3 convolution is a matrix product."""
    stride, reach, _, channels, _, height, width = step[9:]
    out, narrow = reblock(target, 1, LANES), (width - 1) // stride + 1
    for plane in range(9 * channels):
        c, dy, dx = plane // 9, (plane % 9 // 3 - 1) * reach, (plane % 3 - 1) * reach
        for row in range(first, last):
            y = row * stride + dy
            inside = 0 <= y < height
            start, end = (y - top) * width + dx if inside else 0, width - dx if inside else 0
            for x in range(0, narrow, LANES):
                column, value = columns[x] * stride, _load(source, c, start + x * stride, stride)
                value = where_above(end, column, where_above(column, -1 - dx, value, 0), 0)
                out[0, plane, (row - first) * narrow + x] = value


@inline
def _dense(
    step: Any, depth: int, given: Matrix, result: Matrix, plus: Matrix, adds: bool, panel: Panels,
    affine: Any, nothing: Matrix,
) -> None:  # fmt: skip
    """The product with the weights, finished a tile at a time while that is in L1."""
    low, high, outputs = step[7], step[8], step[13]
    finishes = adds or bool(step[1]) or bool(step[2]) or low > -math.inf or high < math.inf
    for c in range(outputs if finishes else 0):
        affine[2 * c], affine[2 * c + 1] = _affine(step, c)
    for p in range(0, result.size, WIDTH):
        tile, out = starting_at(given, (0, 0, p)), starting_at(result, (0, 0, p))
        multiply(
            step[0],
            depth,
            1,
            clipped_to(tile, min(tile.size, WIDTH)),
            nothing,
            out,
            panel,
            outputs,
            depth,
        )
        for c in range(outputs if finishes else 0):
            value = _clamp(out[0, c] * affine[2 * c] + affine[2 * c + 1], low, high)
            out[0, c] = value + plus[0, c, p] if adds else value


def _chain(
    task: int,
    thread: int,
    steps: Steps,
    count: int,
    x: Matrix,
    out: Matrix,
    plus: Matrix,
    scratch: Panels,
    panels: Panels,
    affines: Scalars,
    planes: int,
    columns: Line,
    nothing: Matrix,
    height: int,
    bands: int,
) -> None:
    image, band = divmod(task, bands)
    start, end = band * height // bands, (band + 1) * height // bands
    source = starting_at(scratch, (2 * thread, 0, _MARGIN))
    target = starting_at(scratch, (2 * thread + 1, 0, _MARGIN))
    affine = starting_at(affines, 2 * planes * thread)
    for index in range(count):
        step, first, last = steps[index], start, end
        for later in range(count - 1, index, -1):
            first, last = _input_rows(steps[later], first, last)
        stride, reach, depthwise, inputs, _, _, width = step[9:]
        top, bottom = _input_rows(step, first, last)
        narrow = (width - 1) // stride + 1
        pixels = (last - first) * narrow
        given = clipped_to(source, (bottom - top) * width)
        if index == 0:
            given = clipped_to(starting_at(x, (image, 0, top * width)), given.size)
            for c in range(inputs if reach else 0):  # the image itself has no margins
                for p in range(0, given.size, LANES):
                    reblock(source, 1, LANES)[0, c, p] = reblock(given, 1, LANES)[0, c, p]
        if depthwise and stride == 1:  # as constants, strides cost no branch in the inner loop
            _depthwise(step, 1, source, target, columns, top, first, last)
        elif depthwise:
            _depthwise(step, 2, source, target, columns, top, first, last)
        else:
            if reach:
                _unfold(step, source, target, columns, top, first, last)
                given, inputs = clipped_to(target, pixels), 9 * inputs
                source, target = target, source
            final, corner = index == count - 1, (image, 0, first * narrow)
            result = (
                clipped_to(starting_at(out, corner), pixels)
                if final
                else clipped_to(target, pixels)
            )
            _dense(
                step, inputs, given, result, clipped_to(starting_at(plus, corner), pixels),
                final and bool(plus), starting_at(panels, thread), affine, nothing,
            )  # fmt: skip
        source, target = target, source


@functools.cache
def _kernel() -> Kernel:
    return Kernel(
        _chain, Steps=_STEP.table, Line=Array(torch.float32, 1, (1, LANES)), **matmul.KINDS
    )


@functools.lru_cache(64)
def _counting(count: int) -> Tensor:
    return torch.arange(count, dtype=torch.float32, device="cpu")


def run_chain(x: Tensor, steps: Sequence[Convolution], plus: Tensor | None) -> Tensor:
    """See :func:`meshgraph.ops.convolution.convolution_chain`, which checks the arguments."""
    batch, inputs, height, width = x.shape
    rows, work, planes, per_row = [], 0, 0, 0
    for step in steps:
        outputs, taps = step.weight.shape[0], step.weight.shape[2] ** 2
        reach = step.dilation if taps > 1 else 0
        rows.append((*step[:10], reach, step.depthwise, inputs, outputs, height, width))
        height, width = (height - 1) // step.stride + 1, (width - 1) // step.stride + 1
        used = max(outputs, inputs if step.depthwise else taps * inputs)
        planes, per_row = max(planes, used), max(per_row, used * height * width)
        work, inputs = work + step.weight.numel() * height * width, outputs
    threads = thread_count(batch * work // 8)
    bands = min(-(-per_row // _BAND_FLOATS), -(-height // _LEAST_ROWS))
    share = threads // math.gcd(threads, batch)  # each thread gets as many tasks
    bands = min(-(-bands // share) * share, height)
    tall = -(-height // bands)
    pitch = tall * width
    for *_, stride, reach, _, _, _, _, wide in reversed(rows):
        tall = (tall - 1) * stride + 2 * reach + 1
        pitch = max(pitch, tall * wide)
    # An odd number of cache lines, so that planes do not collide.
    pitch = (pitch + 2 * _MARGIN + 31) // 32 * 32 + 16
    out = allocate(x, (batch, inputs, height, width))
    table = _STEP.pack_table(rows)
    _kernel()(
        batch * bands, threads, table.data_ptr(), len(rows), x.flatten(2), out.flatten(2),
        None if plus is None else plus.flatten(2),
        allocate(x, (2 * threads, planes, pitch)), matmul.allocate_panels(x, threads),
        x.new_empty(2 * threads * planes), planes, _counting(x.shape[3] + LANES), None, height,
        bands,
    )  # fmt: skip
    return out
