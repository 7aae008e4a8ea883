"""Deformable attention on the CPU.

A task first copies one head's maps into its thread's scratch. There they fit in the cache, and a
border of zeros, two pixels wide, stands for everything outside, so sampling needs no branches.
In the kernels, ``b`` is a sample, ``q`` a query, ``h`` a head and ``k`` a point.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from numba import types
from torch import Tensor

from meshgraph.ops.runtime.cpu.array import Array, full, prefetch, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.record import Record
from meshgraph.ops.runtime.cpu.vector import totals
from meshgraph.ops.runtime.memory import accumulator_dtype, allocate

type Levels = Any  # a row for each level: map, gradient, height, width, offset in the scratch
type Locations = Any  # [B, Q, H, L, K, 2]
type Weights = Any  # [B, Q, H, L, K]
type Queries = Any  # [B, Q, H, C]
type Pixels = Any  # [threads, P, C]

# The prefetch distance, in queries. One head's data is too far apart for the hardware prefetcher.
_AHEAD = 8
_BORDER = 2  # pixels; a row's right border is also the next row's left border
_MAP_EDGE = _BORDER - 0.5  # a map's edge, where the padded pixels' centres are at 0, 1, 2...


def _padded_size(height: int, width: int) -> int:
    """The number of pixels of a map with its border."""
    return (height + 2 * _BORDER) * (width + _BORDER) + _BORDER


_padded_size_in_kernel = inline(_padded_size)


@inline
def _row_start(y: int, width: int) -> int:
    """Where the pixel ``(y, 0)`` lies among the padded ones."""
    return (y + _BORDER) * (width + _BORDER) + _BORDER


@inline
def _pad(image: Any, b: int, h: int, height: int, width: int, pixels: Pixels) -> None:
    """Copies one head of one sample's map to ``pixels[0]``, with its border."""
    for y in range(-_BORDER, height + _BORDER):
        row = _row_start(y, width)
        inside = bool(image) and 0 <= y < height
        for x in range(width):
            if inside:
                prefetch(image, (b, y + 1, x, h))
            pixels[0, row + x] = image[b, y, x, h] if inside else full(pixels, 0)
        for x in range(_BORDER):
            pixels[0, row + width + x] = 0
    for x in range(_BORDER):
        pixels[0, x] = 0


@inline
def _pixel_before(coordinate: float, size: int) -> tuple[int, float]:
    """The padded pixel at or before a coordinate, and how far past it that lies. NaN is outside."""
    position = coordinate * size + _MAP_EDGE
    position = position if position > 0 else 0.0
    position = position if position < size + _BORDER else float(size + _BORDER)
    pixel = int(position)
    return pixel, position - pixel


@inline
def _interpolate(start: Any, end: Any, fraction: float) -> Any:
    return start + (end - start) * fraction


def _forward(
    task: int,
    thread: int,
    levels: Levels,
    locations: Locations,
    weights: Weights,
    out: Queries,
    scratch: Pixels,
    num_levels: int,
    points: int,
    queries: int,
    heads: int,
    parts: int,
) -> None:
    """A task takes one head of one sample, and one of the ``parts`` of its queries."""
    b, h = divmod(task // parts, heads)
    part = task % parts
    for level in range(num_levels):
        image, _, height, width, start = levels[level]
        _pad(image, b, h, height, width, starting_at(scratch, (thread, start)))

    for q in range(part * queries // parts, (part + 1) * queries // parts):
        prefetch(out, (b, q + _AHEAD, h))
        total = full(out, 0)
        for level in range(num_levels):
            _, _, height, width, start = levels[level]
            row_stride = width + _BORDER
            prefetch(locations, (b, q + _AHEAD, h, level))
            prefetch(weights, (b, q + _AHEAD, h, level))
            for k in range(points):
                x, frac_x = _pixel_before(locations[b, q, h, level, k, 0], width)
                y, frac_y = _pixel_before(locations[b, q, h, level, k, 1], height)
                upper = starting_at(scratch, (thread, start + y * row_stride + x))
                lower = starting_at(upper, (0, row_stride))
                top = _interpolate(upper[0, 0], upper[0, 1], frac_x)
                bottom = _interpolate(lower[0, 0], lower[0, 1], frac_x)
                total += _interpolate(top, bottom, frac_y) * weights[b, q, h, level, k]
        out[b, q, h] = total


@inline
def _dot_with_pair(grad: Any, pixels: Pixels, left: int) -> tuple[float, float]:
    """The dot products of ``grad`` with the pixel ``left`` and with the one after it."""
    return totals((grad * pixels[0, left], grad * pixels[0, left + 1]))


@inline
def _add_to_pair(grad: Any, grad_pixels: Pixels, left: int, weight: float, frac_x: float) -> None:
    """Splits ``weight * grad`` between the pixel ``left`` and the one after it."""
    grad_pixels[0, left] += grad * (weight - weight * frac_x)
    grad_pixels[0, left + 1] += grad * (weight * frac_x)


def _backward(
    task: int,
    thread: int,
    levels: Levels,
    locations: Locations,
    weights: Weights,
    grad_out: Queries,
    grad_locations: Locations,
    grad_weights: Weights,
    scratch: Pixels,
    grad_scratch: Pixels,
    num_levels: int,
    points: int,
    queries: int,
    heads: int,
) -> None:
    """A task owns one head of one map, so its sums need no atomics and have a fixed order."""
    b, h = divmod(task // num_levels, heads)
    level = task % num_levels
    image, grad_image, height, width, _ = levels[level]
    row_stride = width + _BORDER

    pixels = starting_at(scratch, thread)
    _pad(image, b, h, height, width, pixels)
    grad_pixels = starting_at(grad_scratch, thread)
    for pixel in range(_padded_size_in_kernel(height, width)):
        grad_pixels[0, pixel] = 0

    for q in range(queries):
        upcoming = (b, q + _AHEAD, h, level)
        prefetch(grad_out, (b, q + _AHEAD, h))
        prefetch(locations, upcoming)
        prefetch(weights, upcoming)
        prefetch(grad_locations, upcoming)
        prefetch(grad_weights, upcoming)

        grad = grad_out[b, q, h]
        for k in range(points):
            x, frac_x = _pixel_before(locations[b, q, h, level, k, 0], width)
            y, frac_y = _pixel_before(locations[b, q, h, level, k, 1], height)
            weight = weights[b, q, h, level, k]
            upper = y * row_stride + x
            lower = upper + row_stride

            top_left, top_right = _dot_with_pair(grad, pixels, upper)
            bottom_left, bottom_right = _dot_with_pair(grad, pixels, lower)
            top = _interpolate(top_left, top_right, frac_x)
            bottom = _interpolate(bottom_left, bottom_right, frac_x)
            grad_weights[b, q, h, level, k] = _interpolate(top, bottom, frac_y)

            slope_x = (top_right - top_left) * (1 - frac_y) + (bottom_right - bottom_left) * frac_y
            slope_y = bottom - top
            grad_locations[b, q, h, level, k, 0] = weight * width * slope_x
            grad_locations[b, q, h, level, k, 1] = weight * height * slope_y

            _add_to_pair(grad, grad_pixels, upper, weight - weight * frac_y, frac_x)
            _add_to_pair(grad, grad_pixels, lower, weight * frac_y, frac_x)

    for y in range(height):
        for x in range(width):
            prefetch(grad_image, (b, y + 1, x, h))
            grad_image[b, y, x, h] = grad_pixels[0, _row_start(y, width) + x]


@functools.cache
def _level_record(dtype: torch.dtype, channels: int) -> Record:
    """The layout of a row of ``Levels``."""
    image = Array(dtype, 5, (1, channels))
    return Record([image, image, types.int64, types.int64, types.int64])


@functools.cache
def _kernel(function: Any, dtype: torch.dtype, channels: int) -> Kernel:
    sum_dtype = accumulator_dtype(dtype)
    block = (1, channels)
    return Kernel(
        function,
        Levels=_level_record(dtype, channels).table,
        Locations=Array(sum_dtype, 6),
        Weights=Array(sum_dtype, 5),
        Queries=Array(dtype, 4, block),
        Pixels=Array(sum_dtype, 3, block),
    )


def _pack_levels(
    maps: Sequence[Tensor], grad_maps: Sequence[Tensor | None]
) -> tuple[Tensor, list[int]]:
    """The memory of the kernels' ``Levels``, and each level's padded size."""
    rows = []
    padded_sizes: list[int] = []
    for image, grad_image in zip(maps, grad_maps, strict=True):
        _, height, width, _, channels = image.shape
        start = sum(padded_sizes)
        rows.append((image, grad_image, height, width, start))
        padded_sizes.append(_padded_size(height, width))
    return _level_record(maps[0].dtype, channels).pack_table(rows), padded_sizes


def forward(maps: Sequence[Tensor], locations: Tensor, weights: Tensor, out: Tensor) -> None:
    """Fills ``out``."""
    samples, queries, heads, num_levels, points = weights.shape
    channels = out.shape[-1]
    levels, padded_sizes = _pack_levels(maps, grad_maps=[None] * num_levels)

    pixels_copied = samples * heads * sum(padded_sizes)
    pixels_read = 4 * weights.numel()  # bilinear sampling reads four pixels
    threads = thread_count((pixels_copied + pixels_read) * channels)
    # Queries are split only if there are more threads than heads in the whole batch.
    parts = -(-threads // max(samples * heads, 1))
    scratch = allocate(weights, (threads, sum(padded_sizes), channels))

    kernel = _kernel(_forward, out.dtype, channels)
    tasks = samples * heads * parts
    sizes = (num_levels, points, queries, heads, parts)
    kernel(tasks, threads, levels.data_ptr(), locations, weights, out, scratch, *sizes)


def backward(
    maps: Sequence[Tensor],
    locations: Tensor,
    weights: Tensor,
    grad_out: Tensor,
    grad_maps: Sequence[Tensor],
    grad_locations: Tensor,
    grad_weights: Tensor,
) -> None:
    """Fills ``grad_maps``, ``grad_locations`` and ``grad_weights``."""
    samples, queries, heads, num_levels, points = weights.shape
    channels = grad_out.shape[-1]
    levels, padded_sizes = _pack_levels(maps, grad_maps)

    tasks = samples * heads * num_levels
    pixels_copied = samples * heads * sum(padded_sizes)
    pixels_read_or_written = 8 * weights.numel()
    threads = min(tasks, thread_count((pixels_copied + pixels_read_or_written) * channels))
    scratch, grad_scratch = allocate(weights, (2, threads, max(padded_sizes), channels))

    kernel = _kernel(_backward, grad_out.dtype, channels)
    inputs = (levels.data_ptr(), locations, weights, grad_out)
    sizes = (num_levels, points, queries, heads)
    kernel(tasks, threads, *inputs, grad_locations, grad_weights, scratch, grad_scratch, *sizes)
