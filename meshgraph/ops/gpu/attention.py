"""Sparse attention on a GPU, along edge lists, with a running softmax and no atomics.

A program works on a tile of lanes x heads x channels. Usually each lane is a node and takes one of
its edges at a time. A hub would hold its tile up for thousands of steps, so it has a program for
each head, whose lanes share its edges and are summed at the end. Hubs' programs come first in the
same launch.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.adjacency import HUB_DEGREE, Adjacency
from meshgraph.ops.gpu.access import LOWEST, address, dropout, load, store, view
from meshgraph.ops.gpu.launch import launch, tile_lanes
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.scores import DOT, GAT

_HUB_DEGREE, _DOT, _GAT = tl.constexpr(HUB_DEGREE), tl.constexpr(DOT), tl.constexpr(GAT)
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
def _floats(
    strided: tl.tuple, b: tl.tensor, row: tl.tensor, head: tl.tensor, mask: tl.tensor,
    C: tl.constexpr, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    return load(strided, b, row, head, mask, C, WIDTH).to(tl.float32)


@triton.jit
def _vector(
    vectors: tl.tuple, index: tl.constexpr, head: tl.tensor, heads: tl.tensor, C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    return _floats(vectors, 0 * head, 0 * head + index, head, head < heads, C, WIDTH)


@triton.jit
def _score(
    q: tl.tensor, k: tl.tensor, terms: tl.tuple, factor: tl.tensor, at: tl.tuple, heads: tl.tensor,
    SCORE: tl.constexpr, HAS_BIAS: tl.constexpr, HAS_FEATURES: tl.constexpr, C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """An edge's score, its derivative by the bias, and the factors which that has to be multiplied
    by for the derivatives by the query, the key, and each vector. Unused ones are compiled away.
    """
    b, edge, head, active = at
    shift = tl.zeros(active.shape, tl.float32)
    if HAS_BIAS:
        shift = tl.load(address(terms[0], b, edge, head), active, 0.0)
    gate = tl.full(active.shape, 1.0, tl.float32)
    if SCORE == _DOT:
        score = tl.sum(q * k, 2) * factor + shift
        by_query, by_key, by_first, by_second = k * factor, q * factor, q, k
    elif SCORE == _GAT:
        by_query = tl.broadcast_to(_vector(terms[1], 0, head, heads, C, WIDTH), q.shape)
        by_key = tl.broadcast_to(_vector(terms[1], 1, head, heads, C, WIDTH), q.shape)
        score = tl.sum(q * by_query + k * by_key, 2) + shift
        gate = tl.where(score > 0, gate, factor)
        score, by_first, by_second = score * gate, q, k
    else:
        sums = q + k
        if HAS_FEATURES:
            sums += _floats(terms[2], b, edge, head, active, C, WIDTH)
        gates = tl.where(sums > 0, 1.0, factor)
        by_query = gates * _vector(terms[1], 0, head, heads, C, WIDTH)
        score, by_key, by_first, by_second = tl.sum(sums * by_query, 2), by_query, sums * gates, k
    return score, gate, by_query, by_key, by_first, by_second


@triton.jit
def _attend(
    program: tl.tensor, graph: tl.tuple, sizes: tl.tuple, query: tl.tuple, key: tl.tuple,
    value: tl.tuple, terms: tl.tuple, keep: tl.tuple, out: tl.tuple, weights: tl.tuple,
    factor: tl.tensor, keep_scale: tl.tensor, SCORE: tl.constexpr, HAS_BIAS: tl.constexpr,
    HAS_FEATURES: tl.constexpr, C: tl.constexpr, WIDTH: tl.constexpr, LANES: tl.constexpr,
    GROUP: tl.constexpr, HUB: tl.constexpr,
) -> None:  # fmt: skip
    b, node, head, first, end, writes = _lanes(program, graph, sizes, LANES, GROUP, HUB)
    q = _floats(query, b, node, head, (first < end) & (head < sizes[2]), C, WIDTH)
    top = tl.full((LANES, GROUP), LOWEST, tl.float32)
    total = tl.zeros((LANES, GROUP), tl.float32)
    mixed = tl.zeros((LANES, GROUP, WIDTH), tl.float32)
    longest, offset = tl.max(end - first), 0
    while offset < longest:
        source, edge, active = _step(graph, first + offset, end, head, sizes[2])
        k = _floats(key, b, source, head, active, C, WIDTH)
        score = _score(
            q, k, terms, factor, (b, edge, head, active), sizes[2],
            SCORE, HAS_BIAS, HAS_FEATURES, C, WIDTH,
        )[0]  # fmt: skip
        if weights is not None:
            tl.store(address(weights, b, edge, head), score, active)
        score = tl.where(active, score, float("-inf"))
        higher = tl.maximum(top, score)
        fade, term = tl.exp(top - higher), tl.exp(score - higher)
        top, total = higher, total * fade + term
        term = dropout(keep, keep_scale, term, b, edge, head, active)
        v = _floats(value, b, source, head, active, C, WIDTH) if SCORE == _DOT else k
        mixed = mixed * fade[:, :, None] + term[:, :, None] * v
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
    value: tl.tuple, terms: tl.tuple, keep: tl.tuple, out: tl.tuple, weights: tl.tuple,
    factor: tl.tensor, keep_scale: tl.tensor, SCORE: tl.constexpr, HAS_BIAS: tl.constexpr,
    HAS_FEATURES: tl.constexpr, C: tl.constexpr, WIDTH: tl.constexpr, LANES: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0)
    if program < hub_programs:
        _attend(
            program, graph, sizes, query, key, value, terms, keep, out, weights, factor,
            keep_scale, SCORE, HAS_BIAS, HAS_FEATURES, C, WIDTH, LANES * GROUP, 1, True,
        )  # fmt: skip
    else:
        _attend(
            program - hub_programs, graph, sizes, query, key, value, terms, keep, out, weights,
            factor, keep_scale, SCORE, HAS_BIAS, HAS_FEATURES, C, WIDTH, LANES, GROUP, False,
        )  # fmt: skip


@triton.jit
def _differentiate(
    program: tl.tensor, graph: tl.tuple, sizes: tl.tuple, saved: tl.tuple, terms: tl.tuple,
    grads: tl.tuple, keep: tl.tuple, grad_weights: tl.tuple, factor: tl.tensor,
    keep_scale: tl.tensor, SOURCES: tl.constexpr, SHARED: tl.constexpr, SCORE: tl.constexpr,
    HAS_BIAS: tl.constexpr, HAS_FEATURES: tl.constexpr, C: tl.constexpr, WIDTH: tl.constexpr,
    LANES: tl.constexpr, GROUP: tl.constexpr, HUB: tl.constexpr,
) -> None:  # fmt: skip
    query, key, value, weights, grad_out, means = saved
    grad_query, grad_key, grad_value, grad_scores, partial, grad_features = grads
    b, node, head, first, end, writes = _lanes(program, graph, sizes, LANES, GROUP, HUB)
    used = (first < end) & (head < sizes[2])
    own = _floats(value if SOURCES else grad_out, b, node, head, used, C, WIDTH)
    mine = _floats(key if SOURCES else query, b, node, head, used, C, WIDTH)
    by_slope = tl.zeros((LANES, GROUP, WIDTH), tl.float32)
    by_weight = tl.zeros((LANES, GROUP, WIDTH), tl.float32)
    learned = tl.zeros((LANES, GROUP, WIDTH), tl.float32)
    learned_too = tl.zeros((LANES, GROUP, WIDTH), tl.float32)
    mean = tl.zeros((LANES, GROUP), tl.float32)
    longest, offset = tl.max(end - first), 0
    while offset < longest:
        other, edge, active = _step(graph, first + offset, end, head, sizes[2])
        weight = tl.load(address(weights, b, edge, head), active, 0.0)
        theirs = _floats(grad_out if SOURCES else value, b, other, head, active, C, WIDTH)
        scored = _floats(query if SOURCES else key, b, other, head, active, C, WIDTH)
        slope = _slope(own, theirs, keep, keep_scale, grad_weights, b, edge, head, active)
        _score_itself, gate, by_query, by_key, by_first, by_second = _score(
            scored if SOURCES else mine, mine if SOURCES else scored, terms, factor,
            (b, edge, head, active), sizes[2], SCORE, HAS_BIAS, HAS_FEATURES, C, WIDTH,
        )  # fmt: skip
        if SOURCES:
            slope = gate * weight * (slope - tl.load(address(means, b, other, head), active, 0.0))
            tl.store(address(grad_scores, b, edge, head), slope, active)
            kept = dropout(keep, keep_scale, weight, b, edge, head, active)
            by_weight += kept[:, :, None] * theirs
            by_slope += slope[:, :, None] * by_key
            learned += slope[:, :, None] * by_first
            learned_too += slope[:, :, None] * by_second
            if HAS_FEATURES:
                store(grad_features, b, edge, head, active, slope[:, :, None] * by_key, C, WIDTH)
        else:  # the mean slope is not known yet, so its share is taken off afterwards
            mean += slope * weight
            by_weight += (gate * weight)[:, :, None] * by_query
            by_slope += (gate * weight * slope)[:, :, None] * by_query
        offset += LANES if HUB else 1
    by_slope, by_weight = _merge(by_slope, HUB), _merge(by_weight, HUB)
    if not SOURCES:
        mean = _merge(mean, HUB)
        tl.store(address(means, b, node, head), mean, writes)
        store(grad_query, b, node, head, writes, by_slope - mean[:, :, None] * by_weight, C, WIDTH)
    elif SCORE == _DOT:
        store(grad_key, b, node, head, writes, by_slope, C, WIDTH)
        store(grad_value, b, node, head, writes, by_weight, C, WIDTH)
    else:
        if SHARED:
            by_weight += _floats(grad_value, b, node, head, writes, C, WIDTH)
        store(grad_value, b, node, head, writes, by_slope + by_weight, C, WIDTH)
        row, real = tl.program_id(0) + 0 * head, head < sizes[2]
        store(partial, row, 0 * head, head, real, tl.sum(learned, 0, keep_dims=True), C, WIDTH)
        if SCORE == _GAT:
            total = tl.sum(learned_too, 0, keep_dims=True)
            store(partial, row, 0 * head + 1, head, real, total, C, WIDTH)


@triton.jit
def _backward(
    graph: tl.tuple, sizes: tl.tuple, hub_programs: tl.tensor, saved: tl.tuple, terms: tl.tuple,
    grads: tl.tuple, keep: tl.tuple, grad_weights: tl.tuple, factor: tl.tensor,
    keep_scale: tl.tensor, SOURCES: tl.constexpr, SHARED: tl.constexpr, SCORE: tl.constexpr,
    HAS_BIAS: tl.constexpr, HAS_FEATURES: tl.constexpr, C: tl.constexpr, WIDTH: tl.constexpr,
    LANES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    """Runs over targets and then over sources, so that no two programs add to one row."""
    program = tl.program_id(0)
    if program < hub_programs:
        _differentiate(
            program, graph, sizes, saved, terms, grads, keep, grad_weights, factor, keep_scale,
            SOURCES, SHARED, SCORE, HAS_BIAS, HAS_FEATURES, C, WIDTH, LANES * GROUP, 1, True,
        )  # fmt: skip
    else:
        _differentiate(
            program - hub_programs, graph, sizes, saved, terms, grads, keep, grad_weights, factor,
            keep_scale, SOURCES, SHARED, SCORE, HAS_BIAS, HAS_FEATURES, C, WIDTH, LANES, GROUP,
            False,
        )  # fmt: skip


def _plan(rows: Adjacency, features: Tensor) -> tuple[int, tuple[Any, ...], dict[str, int]]:
    """For a launch over the nodes of ``features``: its programs, first arguments and constants."""
    *batch, nodes, heads, channels = features.shape
    samples, width = batch[0] if batch else 1, triton.next_power_of_2(channels)
    group = max(1, min(triton.next_power_of_2(heads), _ROW // width))
    lanes = tile_lanes(_TILE, group * width, channels)
    hub_programs = samples * len(rows.hubs) * heads
    programs = hub_programs + samples * triton.cdiv(nodes, lanes) * triton.cdiv(heads, group)
    graph, sizes = (rows.ptr, rows.neighbour, rows.edge, rows.hubs), (samples, nodes, heads)
    return (
        programs,
        (graph, sizes, hub_programs),
        {"C": channels, "WIDTH": width, "LANES": lanes, "GROUP": group},
    )


def _terms(inputs: Sequence[Any], score: int) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The bias, vectors and features, with the query for an absent one; and their constants."""
    query, _, _, bias, _, vectors, features = inputs
    views = (
        view(x, rank) or view(query, 4) for x, rank in ((bias, 3), (vectors, 4), (features, 4))
    )
    return tuple(views), (score, bias is not None, features is not None)


def forward(
    inputs: Sequence[Any], pattern: AttentionPattern, factor: float, keep_scale: float, score: int,
    out: Tensor, weights: Tensor | None,
) -> None:  # fmt: skip
    """See :func:`meshgraph.ops.cpu.attention.forward`."""
    (programs, graph, shapes), (terms, kinds) = _plan(pattern.by_target, out), _terms(inputs, score)
    launch(
        _forward, programs, out, *graph, *(view(x, 4) for x in inputs[:3]), terms,
        view(inputs[4], 3), view(out, 4), view(weights, 3), factor, keep_scale, *kinds, **shapes,
    )  # fmt: skip


def backward(
    inputs: Sequence[Any], pattern: AttentionPattern, factor: float, keep_scale: float, score: int,
    shared: bool, results: Sequence[Any], grads: Sequence[Tensor],
) -> None:  # fmt: skip
    """See :func:`meshgraph.ops.cpu.attention.backward`."""
    (query, key, value, _, keep, vectors, _), (weights, grad_out, grad_weights) = inputs, results
    means, (terms, kinds) = weights.new_empty(query.shape[:-1]), _terms(inputs, score)
    saved = (
        *(view(x, 4) for x in (query, key, value)),
        view(weights, 3),
        view(grad_out, 4),
        view(means, 3),
    )
    plans = _plan(pattern.by_target, query), _plan(pattern.by_source, key)
    partial = grads[4] if vectors is None else vectors.new_zeros(plans[1][0], *vectors.shape)
    targets = (
        *(view(grad, 4) for grad in grads[:3]),
        view(grads[3], 3),
        view(partial, 4),
        view(grads[5], 4),
    )
    for sources, (programs, graph, shapes) in enumerate(plans):
        launch(
            _backward, programs, query, *graph, saved, terms, targets, view(keep, 3),
            view(grad_weights, 3), factor, keep_scale, bool(sources), shared, *kinds, **shapes,
        )  # fmt: skip
    if vectors is not None:
        torch.sum(partial, 0, out=grads[4])
