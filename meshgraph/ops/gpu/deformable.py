"""Deformable attention on a GPU. A program's lanes are consecutive heads of consecutive queries.

Many queries touch one pixel, so the maps' gradient needs atomic sums. Under
``torch.use_deterministic_algorithms`` they are 64-bit fixed-point, in which order does not matter.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.gpu.access import features, load, store, view
from meshgraph.ops.gpu.launch import launch, tile_lanes

_TILE = 1024


@triton.jit
def _lanes(sizes: tl.tuple, LANES: tl.constexpr) -> tl.tuple:
    items, queries, heads = sizes[0], sizes[1], sizes[2]
    item = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    return item, item // heads // queries, item // heads % queries, item % heads, item < items


@triton.jit
def _cell(coordinate: tl.tensor, size: tl.tensor) -> tl.tuple:
    """The pixel at or before a coordinate, and how far past it that lies. NaN is outside."""
    position = coordinate * size - 0.5
    position = tl.where((position > -2) & (position < size), position, -2.0)
    pixel = tl.floor(position)
    return pixel.to(tl.int32), position - pixel


@triton.jit
def _corner(
    x: tl.tensor,
    y: tl.tensor,
    right: tl.tensor,
    down: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CORNER: tl.constexpr,
) -> tl.tuple:
    """One of the four pixels around a point: its number, whether it exists, and its two shares."""
    x, y = x + CORNER % 2, y + CORNER // 2
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return (
        y.to(tl.int64) * width + x,
        inside,
        right if CORNER % 2 else 1 - right,
        down if CORNER // 2 else 1 - down,
    )


@triton.jit
def _forward(
    maps: tl.tuple, shapes: tl.tuple, sizes: tl.tuple, locations: tl.tensor, weights: tl.tensor,
    out: tl.tuple, L: tl.constexpr, K: tl.constexpr, C: tl.constexpr, WIDTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:  # fmt: skip
    item, b, q, head, real = _lanes(sizes, LANES)
    total = tl.zeros((LANES, WIDTH), tl.float32)
    for level in tl.static_range(L):
        for k in range(K):
            point = (item * L + level) * K + k
            x, right = _cell(tl.load(locations + 2 * point, real, -2.0), shapes[level][1])
            y, down = _cell(tl.load(locations + 2 * point + 1, real, -2.0), shapes[level][0])
            weight = tl.load(weights + point, real, 0.0)
            for corner in tl.static_range(4):
                pixel, inside, along_x, along_y = _corner(
                    x, y, right, down, shapes[level][0], shapes[level][1], corner
                )
                value = load(maps[level], b, pixel, head, inside, C, WIDTH).to(tl.float32)
                total += (weight * along_x * along_y)[:, None] * value
    store(out, b, q, head, real, total, C, WIDTH)


@triton.jit
def _backward(
    image: tl.tuple, sums: tl.tuple, unit: tl.tensor, height: tl.tensor, width: tl.tensor,
    level: tl.tensor, sizes: tl.tuple, locations: tl.tensor, weights: tl.tensor, grad_out: tl.tuple,
    grad_locations: tl.tensor, grad_weights: tl.tensor, L: tl.constexpr, K: tl.constexpr,
    C: tl.constexpr, WIDTH: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """One level. With a ``unit``, the sums are whole multiples of it."""
    item, b, q, head, real = _lanes(sizes, LANES)
    incoming = load(grad_out, b, q, head, real, C, WIDTH).to(tl.float32)
    for k in range(K):
        point = (item * L + level) * K + k
        x, right = _cell(tl.load(locations + 2 * point, real, -2.0), width)
        y, down = _cell(tl.load(locations + 2 * point + 1, real, -2.0), height)
        weight = tl.load(weights + point, real, 0.0)
        of_weight, of_x, of_y = tl.zeros_like(weight), tl.zeros_like(weight), tl.zeros_like(weight)
        for corner in tl.static_range(4):
            pixel, inside, along_x, along_y = _corner(x, y, right, down, height, width, corner)
            overlap = tl.sum(
                incoming * load(image, b, pixel, head, inside, C, WIDTH).to(tl.float32), 1
            )
            of_weight += overlap * along_x * along_y
            of_x += overlap * along_y * (2 * (corner % 2) - 1)
            of_y += overlap * along_x * (2 * (corner // 2) - 1)
            share = (weight * along_x * along_y)[:, None] * incoming
            if unit is not None:
                share = (share.to(tl.float64) / tl.load(unit)).to(tl.int64)
            pointers, valid = features(sums, b, pixel, head, inside, C, WIDTH)
            tl.atomic_add(pointers, share, valid, sem="relaxed")
        tl.store(grad_weights + point, of_weight, real)
        tl.store(grad_locations + 2 * point, of_x * weight * width, real)
        tl.store(grad_locations + 2 * point + 1, of_y * weight * height, real)


def _plan(weights: Tensor, channels: int) -> tuple[int, tuple[int, ...], dict[str, int]]:
    """The number of programs, the sizes that they need, and their constants."""
    samples, queries, heads, levels, points = weights.shape
    items, width = samples * queries * heads, triton.next_power_of_2(channels)
    lanes = tile_lanes(_TILE, width, channels)
    constants = {"L": levels, "K": points, "C": channels, "WIDTH": width, "LANES": lanes}
    return triton.cdiv(items, lanes), (items, queries, heads), constants


def forward(maps: Sequence[Tensor], locations: Tensor, weights: Tensor, out: Tensor) -> None:
    """Fills ``out``."""
    programs, sizes, constants = _plan(weights, out.shape[-1])
    images = tuple(view(image.flatten(1, 2), 4) for image in maps)
    shapes = tuple(tuple(image.shape[1:3]) for image in maps)
    launch(
        _forward,
        programs,
        out,
        images,
        shapes,
        sizes,
        locations.contiguous(),
        weights.contiguous(),
        view(out, 4),
        **constants,
    )


def _fixed_point_unit(weights: Tensor, grad_out: Tensor) -> Tensor | None:
    """The step in which no pixel's sum can pass 2^62, if sums have to be repeatable."""
    if not torch.are_deterministic_algorithms_enabled() or not weights.numel():
        return None
    bound = weights.abs().sum((1, 3, 4)).max().double() * grad_out.abs().max().double()
    return (bound / 2**62).clamp(min=1e-300)


def backward(
    maps: Sequence[Tensor],
    locations: Tensor,
    weights: Tensor,
    grad_out: Tensor,
    grads: Sequence[Tensor],
) -> None:
    """Fills ``grads``: those of the locations, the weights and each map."""
    programs, sizes, constants = _plan(weights, grad_out.shape[-1])
    unit = _fixed_point_unit(weights, grad_out)
    shared = (sizes, locations.contiguous(), weights.contiguous(), view(grad_out, 4), *grads[:2])
    for level, (image, grad) in enumerate(zip(maps, grads[2:], strict=True)):
        sums = torch.zeros_like(grad, dtype=torch.float32 if unit is None else torch.int64)
        views = (view(image.flatten(1, 2), 4), view(sums.flatten(1, 2), 4))
        launch(
            _backward, programs, grad, *views, unit, *image.shape[1:3], level, *shared, **constants
        )
        grad.copy_(sums if unit is None else sums * unit)
