"""Runs a chain of convolutions over bands of rows.

A task takes one band of one image through every step. What lies between the steps stays in two
scratch buffers of the task's thread, which are small enough for the cache.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.convolution.cpu_steps import (
    STEP_RECORD,
    Line,
    Matrix,
    Panels,
    Rows,
    Scalars,
    Step,
    Workspace,
    dense,
    depthwise,
    input_rows,
    unfold,
)
from meshgraph.ops.convolution.front import MAX_DILATION, Convolution
from meshgraph.ops.linear.cpu import KINDS, LANES, allocate_panels
from meshgraph.ops.runtime.cpu.array import Array, clipped_to, reblock, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.memory import allocate

type Steps = Any

_CACHE_LINE = 16  # floats
# Reads may pass either end of a plane by this many floats. Those lanes are not used.
_MARGIN = MAX_DILATION + 3 * _CACHE_LINE
_BAND_FLOATS = 400_000  # as many as stay in the cache
_MIN_BAND_ROWS = 10  # thinner bands are mostly overlap


@inline
def _copy_planes(source: Matrix, target: Panels, channels: int) -> None:
    for c in range(channels):
        for pixel in range(0, source.size, LANES):
            reblock(target, 1, LANES)[0, c, pixel] = reblock(source, 1, LANES)[0, c, pixel]


def _chain(
    task: int,
    thread: int,
    steps: Steps,
    step_count: int,
    x: Matrix,
    out: Matrix,
    residual: Matrix,
    scratch: Panels,
    panels: Panels,
    affines: Scalars,
    max_planes: int,
    columns: Line,
    no_bias: Matrix,
    out_height: int,
    bands: int,
) -> None:
    image, band = divmod(task, bands)
    out_rows = Rows(band * out_height // bands, (band + 1) * out_height // bands)
    source = starting_at(scratch, (2 * thread, 0, _MARGIN))
    target = starting_at(scratch, (2 * thread + 1, 0, _MARGIN))
    affine = starting_at(affines, 2 * max_planes * thread)
    workspace = Workspace(starting_at(panels, thread), affine, no_bias)

    for index in range(step_count):
        step = Step(*steps[index])
        rows = out_rows  # of this step's output, those that the later steps need
        for later in range(step_count - 1, index, -1):
            rows = input_rows(Step(*steps[later]), rows)
        top, bottom = input_rows(step, rows)
        out_width = (step.in_width - 1) // step.stride + 1
        out_pixels = (rows.stop - rows.start) * out_width

        planes = clipped_to(source, (bottom - top) * step.in_width)
        if index == 0:
            planes = clipped_to(starting_at(x, (image, 0, top * step.in_width)), planes.size)
            if step.reach:  # a 3x3 step reads the margins, which the image itself lacks
                _copy_planes(planes, source, step.in_channels)

        if step.depthwise and step.stride == 1:
            depthwise(step, 1, source, target, columns, rows)
        elif step.depthwise:
            depthwise(step, 2, source, target, columns, rows)
        else:
            if step.reach:
                unfold(step, source, target, columns, rows)
                source, target = target, source
                planes = clipped_to(source, out_pixels)

            is_last = index == step_count - 1
            corner = (image, 0, rows.start * out_width)
            result = clipped_to(target, out_pixels)
            if is_last:
                result = clipped_to(starting_at(out, corner), out_pixels)
            band_residual = clipped_to(starting_at(residual, corner), out_pixels)
            dense(step, planes, result, band_residual, is_last and bool(residual), workspace)
        source, target = target, source


@functools.cache
def _kernel() -> Kernel:
    line = Array(torch.float32, 1, (1, LANES))
    return Kernel(_chain, Steps=STEP_RECORD.table, Line=line, **KINDS)


@functools.lru_cache(64)
def _column_numbers(count: int) -> Tensor:
    return torch.arange(count, dtype=torch.float32, device="cpu")


def _kernel_step(conv: Convolution, channels: int, height: int, width: int) -> Step:
    """``conv`` for an input of that size."""
    out_channels, _, kernel_height, _ = conv.weight.shape
    norm = conv.norm
    return Step(
        weight=conv.weight,
        bias=conv.bias,
        norm_mean=norm.mean if norm else None,
        norm_variance=norm.variance if norm else None,
        norm_weight=norm.weight if norm else None,
        norm_bias=norm.bias if norm else None,
        norm_eps=norm.eps if norm else 0.0,
        low=conv.low,
        high=conv.high,
        stride=conv.stride,
        reach=conv.dilation if kernel_height > 1 else 0,
        depthwise=conv.depthwise,
        in_channels=channels,
        out_channels=out_channels,
        in_height=height,
        in_width=width,
    )


def _plane_count(step: Step) -> int:
    """How many planes of a scratch buffer the step fills."""
    is_unfolded = step.reach and not step.depthwise
    return max(step.out_channels, 9 * step.in_channels if is_unfolded else step.in_channels)


def _band_count(floats: int, height: int, batch: int, threads: int) -> int:
    """Into how many bands to cut each image, whose largest step takes ``floats`` of scratch."""
    bands = min(math.ceil(floats / _BAND_FLOATS), math.ceil(height / _MIN_BAND_ROWS))
    multiple = threads // math.gcd(threads, batch)  # which gives each thread as many tasks
    return min(math.ceil(bands / multiple) * multiple, height)


def _plane_pitch(steps: Sequence[Step], out_rows: int, out_width: int) -> int:
    """The floats from one plane of scratch to the next, for bands of that many output rows."""
    rows = out_rows
    pixels = out_rows * out_width
    for step in reversed(steps):
        rows = (rows - 1) * step.stride + 2 * step.reach + 1
        pixels = max(pixels, rows * step.in_width)

    # An odd number of cache lines, so that planes do not collide in the cache.
    line_pairs = math.ceil((pixels + 2 * _MARGIN) / (2 * _CACHE_LINE))
    return (2 * line_pairs + 1) * _CACHE_LINE


def run_chain(x: Tensor, convolutions: Sequence[Convolution], residual: Tensor | None) -> Tensor:
    """See :func:`meshgraph.ops.convolution.convolution_chain`, which checks the arguments."""
    batch, channels, height, width = x.shape
    steps = []
    max_planes = max_floats = multiply_adds = 0
    for conv in convolutions:
        step = _kernel_step(conv, channels, height, width)
        steps.append(step)
        channels = step.out_channels
        height = math.ceil(height / step.stride)
        width = math.ceil(width / step.stride)

        planes = _plane_count(step)
        max_planes = max(max_planes, planes)
        max_floats = max(max_floats, planes * height * width)
        multiply_adds += conv.weight.numel() * height * width

    threads = thread_count(batch * multiply_adds // 8)  # discounted, as for any matrix product
    bands = _band_count(max_floats, height, batch, threads)
    pitch = _plane_pitch(steps, math.ceil(height / bands), width)
    out = allocate(x, (batch, channels, height, width))
    step_table = STEP_RECORD.pack_table(steps)
    scratch = allocate(x, (2 * threads, max_planes, pitch))
    affines = x.new_empty(2 * threads * max_planes)
    no_bias = None

    _kernel()(
        batch * bands,
        threads,
        step_table.data_ptr(),
        len(steps),
        x.flatten(2),
        out.flatten(2),
        None if residual is None else residual.flatten(2),
        scratch,
        allocate_panels(x, threads),
        affines,
        max_planes,
        _column_numbers(x.shape[3] + LANES),
        no_bias,
        height,
        bands,
    )
    return out
