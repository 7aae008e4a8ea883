"""Sparse attention on a GPU, along edge lists, with a running softmax and no atomics.

A program works on a tile of lanes x heads x channels. Usually each lane is a node and takes one of
its edges at a time. A hub would hold its tile up for thousands of steps, so it has a program for
each head, whose lanes share its edges and are summed at the end. Hubs' programs come first in the
same launch.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.adjacency import HUB_DEGREE, Adjacency
from meshgraph.ops.gpu.access import LOWEST, address, dropout, load, store, view
from meshgraph.ops.gpu.launch import launch, tile_lanes
from meshgraph.ops.pattern import AttentionPattern

_HUB_DEGREE = tl.constexpr(HUB_DEGREE)
_TILE, _ROW = 2048, 256  # elements of a tile, and the most of them for one node


@triton.jit
def _lanes(
    program: tl.tensor,
    graph: tl.tuple,
    sizes: tl.tuple,
    LANES: tl.constexpr,
    GROUP: tl.constexpr,
    HUB: tl.constexpr,
) -> tl.tuple:
    """Each lane's sample, node, heads and slots, and whether it writes that node's result."""
    ptr, hubs = graph[0], graph[3]
    samples, nodes, heads = sizes[0], sizes[1], sizes[2]
    lane = tl.arange(0, LANES)[:, None]
    groups = (heads + GROUP - 1) // GROUP
    head = program % groups * GROUP + tl.arange(0, GROUP)[None, :]
    rest = program // groups
    if HUB:
        b = rest % samples
        node = tl.load(hubs + rest // samples) + 0 * lane
        slot = tl.load(ptr + node) + lane
        end = tl.load(ptr + node + 1)
        writes = lane == 0
    else:
        tiles = (nodes + LANES - 1) // LANES
        b = rest // tiles
        node = rest % tiles * LANES + lane
        slot = tl.load(ptr + node, node < nodes, 0)
        end = tl.load(ptr + node + 1, node < nodes, 0)
        writes = (node < nodes) & (end - slot <= _HUB_DEGREE)
        end = tl.where(writes, end, slot)
    return b, node, head, slot, end, writes & (head < heads)


@triton.jit
def _step(
    graph: tl.tuple, slot: tl.tensor, end: tl.tensor, head: tl.tensor, heads: tl.tensor
) -> tl.tuple:
    """The node at the other end of each lane's edge, that edge's number, and if there is one."""
    other = tl.load(graph[1] + slot, slot < end, 0)
    return other, tl.load(graph[2] + slot, slot < end, 0), (slot < end) & (head < heads)


@triton.jit
def _merge(values: tl.tensor, HUB: tl.constexpr) -> tl.tensor:
    """Gives every lane of a hub the sum over its lanes."""
    if HUB:
        values = tl.broadcast_to(tl.sum(values, 0, keep_dims=True), values.shape)
    return values


@triton.jit
def _slope(
    incoming: tl.tensor,
    v: tl.tensor,
    keep: tl.tuple,
    keep_scale: tl.tensor,
    grad_weights: tl.tuple,
    b: tl.tensor,
    edge: tl.tensor,
    head: tl.tensor,
    active: tl.tensor,
) -> tl.tensor:
    """The gradient of an edge's weight."""
    slope = dropout(keep, keep_scale, tl.sum(incoming * v, 2), b, edge, head, active)
    if grad_weights is not None:
        slope += tl.load(address(grad_weights, b, edge, head), active, 0.0)
    return tl.where(active, slope, 0.0)


@triton.jit
def _attend(
    program: tl.tensor, graph: tl.tuple, sizes: tl.tuple, query: tl.tuple, key: tl.tuple,
    value: tl.tuple, bias: tl.tuple, keep: tl.tuple, out: tl.tuple, weights: tl.tuple,
    scale: tl.tensor, keep_scale: tl.tensor, C: tl.constexpr, WIDTH: tl.constexpr,
    LANES: tl.constexpr, GROUP: tl.constexpr, HUB: tl.constexpr,
) -> None:  # fmt: skip
    b, node, head, first, end, writes = _lanes(program, graph, sizes, LANES, GROUP, HUB)
    q = (
        load(query, b, node, head, (first < end) & (head < sizes[2]), C, WIDTH).to(tl.float32)
        * scale
    )
    top = tl.full((LANES, GROUP), LOWEST, tl.float32)
    total = tl.zeros((LANES, GROUP), tl.float32)
    mixed = tl.zeros((LANES, GROUP, WIDTH), tl.float32)
    longest, offset = tl.max(end - first), 0
    while offset < longest:
        source, edge, active = _step(graph, first + offset, end, head, sizes[2])
        score = tl.sum(q * load(key, b, source, head, active, C, WIDTH).to(tl.float32), 2)
        if bias is not None:
            score += tl.load(address(bias, b, edge, head), active, 0.0)
        if weights is not None:
            tl.store(address(weights, b, edge, head), score, active)
        score = tl.where(active, score, float("-inf"))
        higher = tl.maximum(top, score)
        fade, term = tl.exp(top - higher), tl.exp(score - higher)
        top, total = higher, total * fade + term
        term = dropout(keep, keep_scale, term, b, edge, head, active)
        mixed = mixed * fade[:, :, None] + term[:, :, None] * load(
            value, b, source, head, active, C, WIDTH
        ).to(tl.float32)
        offset += LANES if HUB else 1
    if HUB:
        highest = tl.broadcast_to(tl.max(top, 0, keep_dims=True), top.shape)
        fade = tl.exp(top - highest)
        top, total, mixed = (
            highest,
            _merge(total * fade, HUB),
            _merge(mixed * fade[:, :, None], HUB),
        )
    share = 1 / tl.where(total == 0, 1.0, total)
    store(out, b, node, head, writes, mixed * share[:, :, None], C, WIDTH)
    if weights is not None:
        tl.debug_barrier()  # another thread of this program may have stored the scores
        offset = 0
        while offset < longest:
            source, edge, active = _step(graph, first + offset, end, head, sizes[2])
            pointers = address(weights, b, edge, head)
            tl.store(pointers, tl.exp(tl.load(pointers, active, LOWEST) - top) * share, active)
            offset += LANES if HUB else 1


@triton.jit
def _forward(
    graph: tl.tuple, sizes: tl.tuple, hub_programs: tl.tensor, query: tl.tuple, key: tl.tuple,
    value: tl.tuple, bias: tl.tuple, keep: tl.tuple, out: tl.tuple, weights: tl.tuple,
    scale: tl.tensor, keep_scale: tl.tensor, C: tl.constexpr, WIDTH: tl.constexpr,
    LANES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0)
    if program < hub_programs:
        _attend(
            program, graph, sizes, query, key, value, bias, keep, out, weights,
            scale, keep_scale, C, WIDTH, LANES * GROUP, 1, True,
        )  # fmt: skip
    else:
        _attend(
            program - hub_programs, graph, sizes, query, key, value, bias, keep, out, weights,
            scale, keep_scale, C, WIDTH, LANES, GROUP, False,
        )  # fmt: skip


@triton.jit
def _differentiate(
    program: tl.tensor, graph: tl.tuple, sizes: tl.tuple, saved: tl.tuple, grads: tl.tuple,
    keep: tl.tuple, grad_weights: tl.tuple, scale: tl.tensor, keep_scale: tl.tensor,
    SOURCES: tl.constexpr, C: tl.constexpr, WIDTH: tl.constexpr, LANES: tl.constexpr,
    GROUP: tl.constexpr, HUB: tl.constexpr,
) -> None:  # fmt: skip
    query, key, value, weights, grad_out, means = saved
    grad_query, grad_key, grad_value, grad_scores = grads
    b, node, head, first, end, writes = _lanes(program, graph, sizes, LANES, GROUP, HUB)
    own = load(
        value if SOURCES else grad_out, b, node, head, (first < end) & (head < sizes[2]), C, WIDTH
    ).to(tl.float32)
    by_slope = tl.zeros((LANES, GROUP, WIDTH), tl.float32)
    by_weight = tl.zeros((LANES, GROUP, WIDTH), tl.float32)
    mean = tl.zeros((LANES, GROUP), tl.float32)
    longest, offset = tl.max(end - first), 0
    while offset < longest:
        other, edge, active = _step(graph, first + offset, end, head, sizes[2])
        weight = tl.load(address(weights, b, edge, head), active, 0.0)
        theirs = load(grad_out if SOURCES else value, b, other, head, active, C, WIDTH).to(
            tl.float32
        )
        scored = load(query if SOURCES else key, b, other, head, active, C, WIDTH).to(tl.float32)
        slope = _slope(own, theirs, keep, keep_scale, grad_weights, b, edge, head, active)
        if SOURCES:
            slope = weight * (slope - tl.load(address(means, b, other, head), active, 0.0))
            tl.store(address(grad_scores, b, edge, head), slope, active)
            by_weight += (
                dropout(keep, keep_scale, weight, b, edge, head, active)[:, :, None] * theirs
            )
        else:  # the mean slope is not known yet, so its share is taken off afterwards
            slope *= weight
            mean += slope
            by_weight += weight[:, :, None] * scored
        by_slope += slope[:, :, None] * scored
        offset += LANES if HUB else 1
    by_slope, by_weight = _merge(by_slope, HUB), _merge(by_weight, HUB)
    if SOURCES:
        store(grad_key, b, node, head, writes, by_slope * scale, C, WIDTH)
        store(grad_value, b, node, head, writes, by_weight, C, WIDTH)
    else:
        mean = _merge(mean, HUB)
        tl.store(address(means, b, node, head), mean, writes)
        store(
            grad_query,
            b,
            node,
            head,
            writes,
            (by_slope - mean[:, :, None] * by_weight) * scale,
            C,
            WIDTH,
        )


@triton.jit
def _backward(
    graph: tl.tuple, sizes: tl.tuple, hub_programs: tl.tensor, saved: tl.tuple, grads: tl.tuple,
    keep: tl.tuple, grad_weights: tl.tuple, scale: tl.tensor, keep_scale: tl.tensor,
    SOURCES: tl.constexpr, C: tl.constexpr, WIDTH: tl.constexpr, LANES: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:  # fmt: skip
    """Runs over targets and then over sources, so that no two programs add to one row."""
    program = tl.program_id(0)
    if program < hub_programs:
        _differentiate(
            program, graph, sizes, saved, grads, keep, grad_weights,
            scale, keep_scale, SOURCES, C, WIDTH, LANES * GROUP, 1, True,
        )  # fmt: skip
    else:
        _differentiate(
            program - hub_programs, graph, sizes, saved, grads, keep, grad_weights,
            scale, keep_scale, SOURCES, C, WIDTH, LANES, GROUP, False,
        )  # fmt: skip


def _run(kernel: Any, rows: Adjacency, features: Tensor, *args: Any) -> None:
    """Launches ``kernel`` over the nodes of ``features``."""
    *batch, nodes, heads, channels = features.shape
    samples, width = batch[0] if batch else 1, triton.next_power_of_2(channels)
    group = max(1, min(triton.next_power_of_2(heads), _ROW // width))
    lanes = tile_lanes(_TILE, group * width, channels)
    hub_programs = samples * len(rows.hubs) * heads
    programs = hub_programs + samples * triton.cdiv(nodes, lanes) * triton.cdiv(heads, group)
    graph, sizes = (rows.ptr, rows.neighbour, rows.edge, rows.hubs), (samples, nodes, heads)
    launch(
        kernel,
        programs,
        features,
        graph,
        sizes,
        hub_programs,
        *args,
        C=channels,
        WIDTH=width,
        LANES=lanes,
        GROUP=group,
    )


def forward(
    query: Tensor, key: Tensor, value: Tensor, pattern: AttentionPattern, bias: Tensor | None,
    keep: Tensor | None, scale: float, keep_scale: float, out: Tensor, weights: Tensor | None,
) -> None:  # fmt: skip
    """Fills ``out`` and, if given, ``weights``."""
    views = (view(query, 4), view(key, 4), view(value, 4), view(bias, 3), view(keep, 3))
    _run(
        _forward,
        pattern.by_target,
        query,
        *views,
        view(out, 4),
        view(weights, 3),
        scale,
        keep_scale,
    )


def backward(
    query: Tensor, key: Tensor, value: Tensor, pattern: AttentionPattern, weights: Tensor,
    keep: Tensor | None, scale: float, keep_scale: float, grad_out: Tensor,
    grad_weights: Tensor | None, grads: tuple[Tensor, ...],
) -> None:  # fmt: skip
    """Fills ``grads``: those of the query, the key, the value and the scores."""
    means = weights.new_empty(query.shape[:-1])
    saved = (
        *(view(x, 4) for x in (query, key, value)),
        view(weights, 3),
        view(grad_out, 4),
        view(means, 3),
    )
    results = (*(view(grad, 4) for grad in grads[:3]), view(grads[3], 3))
    args = (saved, results, view(keep, 3), view(grad_weights, 3), scale, keep_scale)
    _run(_backward, pattern.by_target, query, *args, False)
    _run(_backward, pattern.by_source, key, *args, True)
