"""Deformable attention on the CPU.

A task first copies one head's maps into its thread's scratch. There they fit in the cache, and a
border of zeros, two pixels wide, stands for everything outside, so sampling needs no branches.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from numba import types
from torch import Tensor

from meshgraph.ops.runtime.cpu.array import Array, full, prefetch, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.record import Record
from meshgraph.ops.runtime.cpu.vector import totals
from meshgraph.ops.runtime.memory import accumulator_dtype, allocate

type Levels = Any  # a table with a map, its gradient, height, width and place in the scratch
type Locations = Any  # [B, Q, H, L, K, 2]
type Weights = Any  # [B, Q, H, L, K]
type Queries = Any  # [B, Q, H, C]
type Pixels = Any  # [threads, P, C]

_AHEAD = 8  # queries; one head's data lies too far apart for the hardware to foresee


def _padded_size(height: int, width: int) -> int:
    """Rows are ``width + 2`` long: each shares its border with the next."""
    return (height + 4) * (width + 2) + 2


@inline
def _pad(image: Any, b: int, h: int, height: int, width: int, pixels: Pixels) -> None:
    """Pixel ``(y, x)`` goes to ``(y + 2) * (width + 2) + x + 2``. Without an image, all is zero."""
    for y in range(-2, height + 2):
        row, inside = (y + 2) * (width + 2) + 2, bool(image) and 0 <= y < height
        for x in range(width):
            if inside:
                prefetch(image, (b, y + 1, x, h))
            pixels[0, row + x] = image[b, y, x, h] if inside else full(pixels, 0)
        pixels[0, row + width] = pixels[0, row + width + 1] = 0
    pixels[0, 0] = pixels[0, 1] = 0


@inline
def _cell(coordinate: float, size: int) -> tuple[int, float]:
    """The padded pixel at or before a coordinate, and how far past it that lies. NaN is outside."""
    position = coordinate * size + 1.5
    position = position if position > 0 else 0.0
    position = position if position < size + 2 else size + 2.0
    pixel = int(position)
    return pixel, position - pixel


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
    (b, h), part = divmod(task // parts, heads), task % parts
    for level in range(num_levels):
        image, _, height, width, start = levels[level]
        _pad(image, b, h, height, width, starting_at(scratch, (thread, start)))
    for q in range(part * queries // parts, (part + 1) * queries // parts):
        prefetch(out, (b, q + _AHEAD, h))
        total = full(out, 0)
        for level in range(num_levels):
            _, _, height, width, start = levels[level]
            prefetch(locations, (b, q + _AHEAD, h, level))
            prefetch(weights, (b, q + _AHEAD, h, level))
            for k in range(points):
                x, right = _cell(locations[b, q, h, level, k, 0], width)
                y, down = _cell(locations[b, q, h, level, k, 1], height)
                upper = starting_at(scratch, (thread, start + y * (width + 2) + x))
                lower = starting_at(upper, (0, width + 2))
                a, c = upper[0, 0], lower[0, 0]
                top, bottom = a + (upper[0, 1] - a) * right, c + (lower[0, 1] - c) * right
                total += (top + (bottom - top) * down) * weights[b, q, h, level, k]
        out[b, q, h] = total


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
    sums: Pixels,
    num_levels: int,
    points: int,
    queries: int,
    heads: int,
) -> None:
    """A task owns one head of one map, so its sums need no atomics and have a fixed order."""
    (b, h), level = divmod(task // num_levels, heads), task % num_levels
    image, grad_image, height, width, _ = levels[level]
    pixels, grads, pitch = starting_at(scratch, thread), starting_at(sums, thread), width + 2
    _pad(image, b, h, height, width, pixels)
    for pixel in range((height + 4) * pitch + 2):
        grads[0, pixel] = 0
    for q in range(queries):
        soon = (b, q + _AHEAD, h, level)
        prefetch(grad_out, (b, q + _AHEAD, h))
        prefetch(locations, soon)
        prefetch(weights, soon)
        prefetch(grad_locations, soon)
        prefetch(grad_weights, soon)
        incoming = grad_out[b, q, h]
        for k in range(points):
            x, right = _cell(locations[b, q, h, level, k, 0], width)
            y, down = _cell(locations[b, q, h, level, k, 1], height)
            weight, upper = weights[b, q, h, level, k], y * pitch + x
            lower = upper + pitch
            a, across = totals((incoming * pixels[0, upper], incoming * pixels[0, upper + 1]))
            c, diagonal = totals((incoming * pixels[0, lower], incoming * pixels[0, lower + 1]))
            top, bottom = a + (across - a) * right, c + (diagonal - c) * right
            grad_weights[b, q, h, level, k] = top + (bottom - top) * down
            sideways = (across - a) * (1 - down) + (diagonal - c) * down
            grad_locations[b, q, h, level, k, 0] = weight * width * sideways
            grad_locations[b, q, h, level, k, 1] = weight * height * (bottom - top)
            for pixel, share in ((upper, weight - weight * down), (lower, weight * down)):
                grads[0, pixel] += incoming * (share - share * right)
                grads[0, pixel + 1] += incoming * (share * right)
    for y in range(height):
        for x in range(width):
            prefetch(grad_image, (b, y + 1, x, h))
            grad_image[b, y, x, h] = grads[0, (y + 2) * pitch + x + 2]


@functools.cache
def _kernel(function: Any, dtype: torch.dtype, channels: int) -> tuple[Kernel, Record]:
    real, block = accumulator_dtype(dtype), (1, channels)
    level = Record([*[Array(dtype, 5, block)] * 2, *[types.int64] * 3])
    kernel = Kernel(
        function,
        Levels=level.table,
        Locations=Array(real, 6),
        Weights=Array(real, 5),
        Queries=Array(dtype, 4, block),
        Pixels=Array(real, 3, block),
    )
    return kernel, level


def _table(
    level: Record, maps: Sequence[Tensor], grads: Sequence[Tensor | None]
) -> tuple[Tensor, list[int]]:
    sizes = [_padded_size(*image.shape[1:3]) for image in maps]
    rows = zip(maps, grads, accumulate(sizes, initial=0), strict=False)
    return level.pack_table(
        [(image, grad, *image.shape[1:3], start) for image, grad, start in rows]
    ), sizes


def forward(maps: Sequence[Tensor], locations: Tensor, weights: Tensor, out: Tensor) -> None:
    """Fills ``out``."""
    (samples, queries, heads, num_levels, points), channels = weights.shape, out.shape[-1]
    kernel, level = _kernel(_forward, out.dtype, channels)
    table, sizes = _table(level, maps, [None] * num_levels)
    threads = thread_count((4 * weights.numel() + samples * heads * sum(sizes)) * channels)
    parts = -(-threads // max(samples * heads, 1))
    scratch = allocate(weights, (threads, sum(sizes), channels))
    kernel(
        samples * heads * parts, threads, table.data_ptr(), locations, weights, out, scratch,
        num_levels, points, queries, heads, parts,
    )  # fmt: skip


def backward(
    maps: Sequence[Tensor],
    locations: Tensor,
    weights: Tensor,
    grad_out: Tensor,
    grads: Sequence[Tensor],
) -> None:
    """Fills ``grads``: those of the locations, the weights and each map."""
    (samples, queries, heads, num_levels, points), channels = weights.shape, grad_out.shape[-1]
    kernel, level = _kernel(_backward, grad_out.dtype, channels)
    table, sizes = _table(level, maps, grads[2:])
    tasks = samples * heads * num_levels
    threads = min(
        tasks, thread_count((8 * weights.numel() + samples * heads * sum(sizes)) * channels)
    )
    scratch, sums = allocate(weights, (2, threads, max(sizes), channels))
    kernel(
        tasks, threads, table.data_ptr(), locations, weights, grad_out, *grads[:2], scratch, sums,
        num_levels, points, queries, heads,
    )  # fmt: skip
