"""Deformable attention on a GPU. A program's lanes are consecutive heads of consecutive queries."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.deformable.triton_maps import differentiate_maps, pixel_before
from meshgraph.ops.runtime.gpu.access import load, store, view
from meshgraph.ops.runtime.gpu.launch import lanes_for, launch

_PER_THREAD = 8  # of a tile's values


@triton.jit
def _lanes(items: tl.tensor, queries: tl.tensor, H: tl.constexpr, LANES: tl.constexpr) -> tl.tuple:
    """Each lane's item, which is a head of a query; its sample, query and head; if it exists."""
    item = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    return item, item // H // queries, item // H % queries, item % H, item < items


@triton.jit
def _corners(
    image: tl.tuple,
    shape: tl.tuple,
    b: tl.tensor,
    head: tl.tensor,
    locations: tl.tensor,
    real: tl.tensor,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tuple:
    """The four pixels around each lane's point, by rows, and how far right and down it lies."""
    height, width = shape
    x, right = pixel_before(tl.load(locations, real, -2.0), width)
    y, down = pixel_before(tl.load(locations + 1, real, -2.0), height)
    has_left = (x >= 0) & (x < width)
    has_right = (x >= -1) & (x < width - 1)
    has_top = (y >= 0) & (y < height)
    has_bottom = (y >= -1) & (y < height - 1)
    pixel = y * width + x
    top_left = load(image, b, pixel, head, has_top & has_left, C, WIDTH)
    top_right = load(image, b, pixel + 1, head, has_top & has_right, C, WIDTH)
    bottom_left = load(image, b, pixel + width, head, has_bottom & has_left, C, WIDTH)
    bottom_right = load(image, b, pixel + width + 1, head, has_bottom & has_right, C, WIDTH)
    return (top_left, top_right, bottom_left, bottom_right), right, down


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
    item, b, query, head, real = _lanes(items, queries, H, LANES)
    total = tl.zeros((LANES, WIDTH), tl.float32)
    for level in tl.static_range(len(maps)):
        for k in range(K):
            point = (item * len(maps) + level) * K + k
            weight = tl.load(weights + point, real, 0.0)
            pixels, right, down = _corners(
                maps[level], shapes[level], b, head, locations + 2 * point, real, C, WIDTH
            )
            total += (weight * (1 - down) * (1 - right))[:, None] * pixels[0]
            total += (weight * (1 - down) * right)[:, None] * pixels[1]
            total += (weight * down * (1 - right))[:, None] * pixels[2]
            total += (weight * down * right)[:, None] * pixels[3]
    store(out, b, query, head, real, total, C, WIDTH)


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
    item, b, query, head, real = _lanes(items, queries, H, LANES)
    incoming = load(grad_out, b, query, head, real, C, WIDTH).to(tl.float32)
    column = tl.arange(0, triton.next_power_of_2(K))[None, :]
    for level in tl.static_range(len(maps)):
        height, width = shapes[level]
        first = (item * len(maps) + level) * K
        # A level's results are gathered in registers, since each store makes the threads wait.
        by_weight = tl.zeros((LANES, triton.next_power_of_2(K)), tl.float32)
        by_x = tl.zeros_like(by_weight)
        by_y = tl.zeros_like(by_weight)
        for k in range(K):
            weight = tl.load(weights + first + k, real, 0.0)
            pixels, right, down = _corners(
                maps[level], shapes[level], b, head, locations + 2 * (first + k), real, C, WIDTH
            )
            top_left = tl.sum(incoming * pixels[0], 1)
            top_right = tl.sum(incoming * pixels[1], 1)
            bottom_left = tl.sum(incoming * pixels[2], 1)
            bottom_right = tl.sum(incoming * pixels[3], 1)
            top = (1 - right) * top_left + right * top_right
            bottom = (1 - right) * bottom_left + right * bottom_right
            across = (1 - down) * (top_right - top_left) + down * (bottom_right - bottom_left)
            sample = (1 - down) * top + down * bottom
            by_weight = tl.where(column == k, sample[:, None], by_weight)
            by_x = tl.where(column == k, (across * weight * width)[:, None], by_x)
            by_y = tl.where(column == k, ((bottom - top) * weight * height)[:, None], by_y)
        points = first[:, None] + column
        exists = real[:, None] & (column < K)
        tl.store(grad_weights + points, by_weight, exists)
        pairs = 2 * points[:, :, None] + tl.arange(0, 2)
        tl.store(grad_locations + pairs, tl.join(by_x, by_y), exists[:, :, None])


def _run(
    kernel: triton.JITFunction,
    maps: Sequence[Tensor],
    locations: Tensor,
    weights: Tensor,
    *others: object,
) -> None:
    samples, queries, heads, _, points = weights.shape
    items = samples * queries * heads
    channels = maps[0].shape[-1]
    width = 1 << (channels - 1).bit_length()
    lanes = lanes_for(width, _PER_THREAD)
    launch(
        kernel,
        -(-items // lanes),
        weights,
        tuple(view(image.flatten(1, 2), 4) for image in maps),
        tuple(tuple(image.shape[1:3]) for image in maps),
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
    _run(_forward, maps, locations.contiguous(), weights.contiguous(), view(out, 4))


def backward(
    maps: Sequence[Tensor],
    locations: Tensor,
    weights: Tensor,
    grad_out: Tensor,
    grads: Sequence[Tensor],
) -> None:
    """Fills ``grads``: those of the locations, the weights and each map."""
    grad_locations, grad_weights, *grad_maps = grads
    locations = locations.contiguous()
    weights = weights.contiguous()
    grad_out = grad_out.contiguous()
    others = (view(grad_out, 4), grad_locations, grad_weights)
    _run(_differentiate_points, maps, locations, weights, *others)
    differentiate_maps(locations, weights, grad_out, grad_maps)
