"""Deformable attention on a GPU. A program's lanes are consecutive heads of consecutive queries.

In the kernels, ``H`` is the number of heads, ``K`` that of points on a level and ``C`` that of
channels, which ``WIDTH`` rounds up to a power of two.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.deformable.triton_maps import OUTSIDE, differentiate_maps, pixel_before
from meshgraph.ops.runtime.gpu.access import load, store, with_strides
from meshgraph.ops.runtime.gpu.launch import lanes_for, launch

_VALUES_PER_THREAD = 8  # how many of a tile's values each thread holds


@triton.jit
def _lanes(items: tl.tensor, queries: tl.tensor, H: tl.constexpr, LANES: tl.constexpr) -> tl.tuple:
    """Each lane's item (one head of one query), sample, query and head, and whether it exists."""
    item = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    sample = item // H // queries
    query = item // H % queries
    head = item % H
    return item, sample, query, head, item < items


@triton.jit
def _corners(
    image: tl.tuple,
    shape: tl.tuple,
    b: tl.tensor,
    head: tl.tensor,
    locations: tl.tensor,
    exists: tl.tensor,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tuple:
    """The four pixels around each lane's point, by rows, and its fractional x and y among them."""
    height, width = shape
    x, frac_x = pixel_before(tl.load(locations, exists, OUTSIDE), width)
    y, frac_y = pixel_before(tl.load(locations + 1, exists, OUTSIDE), height)

    has_left = (x >= 0) & (x < width)
    has_right = (x >= -1) & (x < width - 1)
    has_top = (y >= 0) & (y < height)
    has_bottom = (y >= -1) & (y < height - 1)

    pixel = y * width + x
    top_left = load(image, b, pixel, head, has_top & has_left, C, WIDTH)
    top_right = load(image, b, pixel + 1, head, has_top & has_right, C, WIDTH)
    bottom_left = load(image, b, pixel + width, head, has_bottom & has_left, C, WIDTH)
    bottom_right = load(image, b, pixel + width + 1, head, has_bottom & has_right, C, WIDTH)
    return (top_left, top_right, bottom_left, bottom_right), frac_x, frac_y


@triton.jit
def _forward(
    maps: tl.tuple,
    shapes: tl.tuple,
    items: tl.tensor,
    queries: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    out: tl.tuple,
    H: tl.constexpr,
    K: tl.constexpr,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    item, b, query, head, exists = _lanes(items, queries, H, LANES)
    total = tl.zeros((LANES, WIDTH), tl.float32)
    for level in tl.static_range(len(maps)):
        for k in range(K):
            point = (item * len(maps) + level) * K + k
            weight = tl.load(weights + point, exists, 0.0)
            pixels, frac_x, frac_y = _corners(
                maps[level], shapes[level], b, head, locations + 2 * point, exists, C, WIDTH
            )
            top_left, top_right, bottom_left, bottom_right = pixels
            total += (weight * (1 - frac_y) * (1 - frac_x))[:, None] * top_left
            total += (weight * (1 - frac_y) * frac_x)[:, None] * top_right
            total += (weight * frac_y * (1 - frac_x))[:, None] * bottom_left
            total += (weight * frac_y * frac_x)[:, None] * bottom_right
    store(out, b, query, head, exists, total, C, WIDTH)


@triton.jit
def _differentiate_points(
    maps: tl.tuple,
    shapes: tl.tuple,
    items: tl.tensor,
    queries: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    grad_out: tl.tuple,
    grad_locations: tl.tensor,
    grad_weights: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Fills ``grad_locations`` and ``grad_weights``."""
    item, b, query, head, exists = _lanes(items, queries, H, LANES)
    grad = load(grad_out, b, query, head, exists, C, WIDTH).to(tl.float32)
    column = tl.arange(0, triton.next_power_of_2(K))[None, :]
    for level in tl.static_range(len(maps)):
        height, width = shapes[level]
        first = (item * len(maps) + level) * K

        # A level's results are collected in registers, since each store synchronises the threads.
        grad_weight = tl.zeros((LANES, triton.next_power_of_2(K)), tl.float32)
        grad_x = tl.zeros_like(grad_weight)
        grad_y = tl.zeros_like(grad_weight)
        for k in range(K):
            weight = tl.load(weights + first + k, exists, 0.0)
            pixels, frac_x, frac_y = _corners(
                maps[level], shapes[level], b, head, locations + 2 * (first + k), exists, C, WIDTH
            )
            top_left = tl.sum(grad * pixels[0], 1)
            top_right = tl.sum(grad * pixels[1], 1)
            bottom_left = tl.sum(grad * pixels[2], 1)
            bottom_right = tl.sum(grad * pixels[3], 1)

            top = (1 - frac_x) * top_left + frac_x * top_right
            bottom = (1 - frac_x) * bottom_left + frac_x * bottom_right
            slope_x = (1 - frac_y) * (top_right - top_left) + frac_y * (bottom_right - bottom_left)
            slope_y = bottom - top
            sampled = (1 - frac_y) * top + frac_y * bottom
            grad_weight = tl.where(column == k, sampled[:, None], grad_weight)
            grad_x = tl.where(column == k, (slope_x * weight * width)[:, None], grad_x)
            grad_y = tl.where(column == k, (slope_y * weight * height)[:, None], grad_y)

        points = first[:, None] + column
        store_mask = exists[:, None] & (column < K)
        tl.store(grad_weights + points, grad_weight, store_mask)
        pairs = 2 * points[:, :, None] + tl.arange(0, 2)
        tl.store(grad_locations + pairs, tl.join(grad_x, grad_y), store_mask[:, :, None])


def _run(
    kernel: triton.JITFunction,
    maps: Sequence[Tensor],
    locations: Tensor,
    weights: Tensor,
    *others: object,
) -> None:
    """Launches either kernel. ``others`` are its arguments after ``weights``."""
    samples, queries, heads, _, points = weights.shape
    items = samples * queries * heads
    channels = maps[0].shape[-1]
    width = 1 << (channels - 1).bit_length()  # the next power of two
    lanes = lanes_for(width, _VALUES_PER_THREAD)
    programs = -(-items // lanes)
    images = tuple(with_strides(image.flatten(1, 2), rank=4) for image in maps)
    shapes = tuple(tuple(image.shape[1:3]) for image in maps)
    launch(
        kernel,
        programs,
        weights,
        images,
        shapes,
        items,
        queries,
        locations,
        weights,
        *others,
        H=heads,
        K=points,
        C=channels,
        WIDTH=width,
        LANES=lanes,
    )


def forward(maps: Sequence[Tensor], locations: Tensor, weights: Tensor, out: Tensor) -> None:
    """Fills ``out``."""
    _run(_forward, maps, locations.contiguous(), weights.contiguous(), with_strides(out, rank=4))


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
    locations = locations.contiguous()
    weights = weights.contiguous()
    grad_out = grad_out.contiguous()
    others = (with_strides(grad_out, rank=4), grad_locations, grad_weights)
    _run(_differentiate_points, maps, locations, weights, *others)
    differentiate_maps(locations, weights, grad_out, grad_maps)
