"""The gradient of deformable attention with respect to its maps, on a GPU.

Many points touch one pixel, so the sums are atomic, and those are what takes the time. Where there
are enough points, they are sorted by their cell, the square between four pixels. A lane then adds a
run of them up in registers, and writes only when the cell changes.

The sums lie in one buffer, ``[B, H, pixels, C]``, in which each level has a border of one pixel. A
cell's number is that of its top left pixel there. Under ``torch.use_deterministic_algorithms`` the
sums are 64-bit fixed-point, in which order does not matter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.runtime.gpu.launch import lanes_for, launch

OUTSIDE = tl.constexpr(-2.0)
"""A coordinate, or a position in pixels, that touches no pixel."""

_SORT_FROM = 1 << 20  # the fewest points that are worth sorting
_SORT_BELOW = 1 << 30  # the limit on points and on cells, since the sort indexes them in int32
_MAX_FIXED_POINT = 2**62
_MIN_UNIT = 1e-300  # avoids dividing by zero when the gradient is all zeros
_SORT_TILE = 1024  # points in a program
_RUN = 32  # sorted points in a lane
_VALUES_PER_THREAD = 4  # how many of a tile's values each thread holds


class _Points(NamedTuple):
    """All points, in the order of ``weights``, and the levels that they lie on."""

    locations: Tensor
    weights: Tensor
    per_sample: int
    total: int
    levels: tuple[tuple[int, int, int], ...]
    """Each level's height, width and first pixel in the buffer."""
    pixels: int
    """The number of pixels of all levels, with their borders."""


@triton.jit
def pixel_before(coordinate: tl.tensor, size: tl.tensor) -> tl.tuple:
    """The pixel at or before a coordinate, and how far past it that lies.

    For a coordinate that touches no pixel, or NaN, it is ``OUTSIDE``.
    """
    position = tl.fma(coordinate, size * 1.0, -0.5)
    position = tl.where((position >= -1) & (position < size), position, OUTSIDE)
    pixel = tl.floor(position)
    return pixel.to(tl.int32), position - pixel


@triton.jit
def _locate(
    points: _Points, point: tl.tensor, exists: tl.tensor, H: tl.constexpr, K: tl.constexpr
) -> tl.tuple:
    """A point's cell or -1, the length of that cell's row, and the point's fractional x and y."""
    L: tl.constexpr = len(points.levels)
    height = tl.zeros(point.shape, tl.int32)
    width = tl.zeros(point.shape, tl.int32)
    start = tl.zeros_like(point)
    for level in tl.static_range(L):
        on_level = point // K % L == level
        height = tl.where(on_level, points.levels[level][0], height)
        width = tl.where(on_level, points.levels[level][1], width)
        start = tl.where(on_level, points.levels[level][2], start)

    location = points.locations + 2 * point.to(tl.int64)
    x, frac_x = pixel_before(tl.load(location, exists, OUTSIDE), width)
    y, frac_y = pixel_before(tl.load(location + 1, exists, OUTSIDE), height)

    sample = point // points.per_sample
    head = point // (L * K) % H
    row_length = width + 2
    cell = (sample * H + head) * points.pixels + start + (y + 1) * row_length + x + 1
    is_outside = (x < -1) | (y < -1)
    return tl.where(is_outside, -1, cell), row_length, frac_x, frac_y


@triton.jit
def _sort(
    points: _Points,
    counts: tl.tensor,
    order: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Either pass of a counting sort.

    Without an ``order``, it counts each cell's points. With one, ``counts`` holds the cumulative
    counts, and it writes each point to its slot in ``order``.
    """
    point = tl.program_id(0) * TILE + tl.arange(0, TILE)
    cell = _locate(points, point, point < points.total, H, K)[0]
    if order is None:
        tl.atomic_add(counts + cell, 1, cell >= 0, sem="relaxed")
    else:
        slot = tl.atomic_add(counts + cell, -1, cell >= 0, sem="relaxed") - 1
        tl.store(order + slot, point, cell >= 0)


@triton.jit
def _add(
    sums: tl.tensor,
    cell: tl.tensor,
    row_length: tl.tensor,
    corners: tl.tuple,
    mask: tl.tensor,
    C: tl.constexpr,
) -> None:
    """Adds ``corners`` to the four pixels of each lane's cell."""
    channel = tl.arange(0, corners[0].shape[1])[None, :]
    mask = (mask & (cell >= 0))[:, None] & (channel < C)
    for corner in tl.static_range(4):
        pixel = cell + corner // 2 * row_length + corner % 2
        pointers = sums + pixel.to(tl.int64)[:, None] * C + channel
        tl.atomic_add(pointers, corners[corner], mask, sem="relaxed")


@triton.jit
def _accumulate(
    total: tl.tensor, restart: tl.tensor, share: tl.tensor, grad: tl.tensor, unit: tl.tensor
) -> tl.tensor:
    """``total + share * grad``, from zero in lanes that ``restart``; in ``unit``s, if given."""
    term = share[:, None] * grad
    if unit is not None:
        term = (term.to(tl.float64) / tl.load(unit)).to(tl.int64)
    return tl.where(restart[:, None], 0, total) + term


@triton.jit
def _sum(
    points: _Points,
    order: tl.tensor,
    inside: tl.tensor,
    grad_out: tl.tensor,
    sums: tl.tensor,
    unit: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    """Each lane adds the gradients of ``RUN`` points to ``sums``.

    ``order`` lists the points that touch a map, and ``inside`` holds their number. Without them,
    all points are taken as they come.
    """
    first = (tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)) * RUN
    count = points.total if order is None else tl.load(inside)
    channel = tl.arange(0, WIDTH)[None, :]

    top_left = tl.zeros((LANES, WIDTH), sums.dtype.element_ty)
    top_right = tl.zeros_like(top_left)
    bottom_left = tl.zeros_like(top_left)
    bottom_right = tl.zeros_like(top_left)
    cell = tl.full((LANES,), -1, tl.int64 if order is None else tl.int32)
    row_length = tl.zeros((LANES,), tl.int32)

    for step in range(RUN):
        slot = first + step
        exists = slot < count
        point = slot if order is None else tl.load(order + slot, exists, 0)
        item = (point // (len(points.levels) * K)).to(tl.int64)
        has_channel = exists[:, None] & (channel < C)
        grad = tl.load(grad_out + item[:, None] * C + channel, has_channel, 0.0)
        weight = tl.load(points.weights + point, exists, 0.0)
        next_cell, next_row_length, frac_x, frac_y = _locate(points, point, exists, H, K)

        moved = next_cell != cell
        if RUN > 1:
            _add(sums, cell, row_length, (top_left, top_right, bottom_left, bottom_right), moved, C)
        top_left = _accumulate(top_left, moved, weight * (1 - frac_y) * (1 - frac_x), grad, unit)
        top_right = _accumulate(top_right, moved, weight * (1 - frac_y) * frac_x, grad, unit)
        bottom_left = _accumulate(bottom_left, moved, weight * frac_y * (1 - frac_x), grad, unit)
        bottom_right = _accumulate(bottom_right, moved, weight * frac_y * frac_x, grad, unit)
        cell = next_cell
        row_length = next_row_length
    _add(sums, cell, row_length, (top_left, top_right, bottom_left, bottom_right), cell >= 0, C)


def _fixed_point_unit(weights: Tensor, grad_out: Tensor) -> Tensor | None:
    """In deterministic mode, the fixed-point scale that keeps every pixel's sum within 2^62."""
    if not torch.are_deterministic_algorithms_enabled() or not weights.numel():
        return None
    weight_of_each_head = weights.abs().sum(dim=(1, 3, 4))  # over queries, levels and points
    bound = weight_of_each_head.max().double() * grad_out.abs().max().double()
    return (bound / _MAX_FIXED_POINT).clamp(min=_MIN_UNIT)


def _sort_by_cell(points: _Points, cells: int, **shape: int) -> tuple[Tensor, Tensor]:
    """The indices of the points that touch a map, sorted by cell; and how many there are."""
    programs = -(-points.total // _SORT_TILE)
    counts = points.weights.new_zeros(cells + 1, dtype=torch.int32)
    launch(_sort, programs, counts, points, counts, None, TILE=_SORT_TILE, **shape)
    ends = counts.cumsum(0, dtype=torch.int32)
    order = ends.new_empty(points.total)
    launch(_sort, programs, ends, points, ends, order, TILE=_SORT_TILE, **shape)
    return order, ends[cells:]


def _describe_points(locations: Tensor, weights: Tensor, maps: Sequence[Tensor]) -> _Points:
    levels = []
    pixels = 0
    for image in maps:
        height, width = image.shape[1:3]
        levels.append((height, width, pixels))
        pixels += (height + 2) * (width + 2)
    return _Points(
        locations=locations,
        weights=weights,
        per_sample=weights.shape[1:].numel(),
        total=weights.numel(),
        levels=tuple(levels),
        pixels=pixels,
    )


def _copy_without_borders(sums: Tensor, points: _Points, grad_maps: Sequence[Tensor]) -> None:
    """Copies each level from ``sums`` ``[B, H, pixels, C]`` to ``[B, height, width, H, C]``."""
    _, heads, pixels, channels = sums.shape
    head_stride = pixels * channels
    for grad, (_, width, start) in zip(grad_maps, points.levels, strict=True):
        row_length = width + 2
        first_pixel = start + row_length + 1
        strides = (heads * head_stride, row_length * channels, channels, head_stride, 1)
        grad.copy_(sums.as_strided(grad.shape, strides, first_pixel * channels))


def differentiate_maps(
    locations: Tensor, weights: Tensor, grad_out: Tensor, grad_maps: Sequence[Tensor]
) -> None:
    """Fills ``grad_maps``. The other tensors are contiguous."""
    samples, _, heads, _, points_per_level = weights.shape
    channels = grad_out.shape[-1]
    points = _describe_points(locations, weights, grad_maps)

    cells = samples * heads * points.pixels
    order = num_inside = None
    if points.total >= _SORT_FROM and max(points.total, cells) < _SORT_BELOW:
        order, num_inside = _sort_by_cell(points, cells, H=heads, K=points_per_level)

    unit = _fixed_point_unit(weights, grad_out)
    dtype = torch.float32 if unit is None else torch.int64
    sums = weights.new_zeros((samples, heads, points.pixels, channels), dtype=dtype)
    width = 1 << (channels - 1).bit_length()  # the next power of two
    lanes = lanes_for(width, _VALUES_PER_THREAD)
    run = 1 if order is None else _RUN
    programs = -(-points.total // (lanes * run))
    launch(
        _sum,
        programs,
        sums,
        points,
        order,
        num_inside,
        grad_out,
        sums,
        unit,
        H=heads,
        K=points_per_level,
        C=channels,
        WIDTH=width,
        LANES=lanes,
        RUN=run,
    )
    if unit is not None:
        sums = sums * unit
    _copy_without_borders(sums, points, grad_maps)
