"""Sparse attention on the CPU.

A task is a tile of consecutive nodes in one sample. Heads are taken in groups that fill about half
of the registers, so a node's query or running sum stays there while its neighbours stream past.
"""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import torch
from torch import Tensor

from meshgraph.ops.cpu.array import Array, block_shape, full, prefetch, reblock
from meshgraph.ops.cpu.kernel import Kernel, thread_count
from meshgraph.ops.cpu.vector import (
    REGISTER_BITS,
    REGISTER_COUNT,
    exp,
    row_sums,
    weigh,
    where_above,
)
from meshgraph.ops.memory import accumulator_dtype
from meshgraph.ops.pattern import AttentionPattern

Index: TypeAlias = Any
Nodes: TypeAlias = Any  # [B, N, H, C]; an item is a group of heads
Edges: TypeAlias = Any  # [B, E, H]; an item has one number for each head of a group
Mask: TypeAlias = Any  # the same, of booleans

_EXP_RUN = 32  # scores exponentiated at once, whatever edge or head they belong to
_CACHED_BYTES = 8 << 20  # of one input, for all of them to stay in a typical last-level cache


def _forward(
    task: int,
    thread: int,
    query: Nodes,
    key: Nodes,
    value: Nodes,
    bias: Edges,
    keep: Mask,
    out: Nodes,
    weights: Edges,
    scores: Edges,
    ptr: Index,
    source: Index,
    edge: Index,
    tiles: Index,
    num_tiles: int,
    ahead: int,
    heads: int,
    scale: float,
    keep_scale: float,
    lowest: float,
) -> None:
    b, tile = divmod(task, num_tiles)
    first, last = tiles[tile], tiles[tile + 1]
    start, final = ptr[first], ptr[tiles[num_tiles]] - 1
    group = block_shape(query)[0]
    runs = reblock(scores, 1, _EXP_RUN)
    for h in range(0, heads, group):
        for i in range(first, last):
            if ahead:
                prefetch(query, (b, i + ahead // 8, h))
            q = query[b, i, h]
            top = full(scores, lowest)  # finite, so that a row of -inf gives zeros and not NaN
            begin, end = ptr[i], ptr[i + 1]
            for e in range(begin, end):
                if ahead:
                    prefetch(key, (b, source[min(e + ahead, final)], h))
                score = row_sums(q * key[b, source[e], h]) * scale
                if bias:
                    score += bias[b, edge[e], h]
                scores[thread, e - start] = score
                top = where_above(score, top, score, top)
            for e in range(begin - start, end - start):
                scores[thread, e] -= top
        for offset in range(0, (ptr[last] - start) * group, _EXP_RUN):
            runs[thread, 0, offset] = exp(runs[thread, 0, offset])
        for i in range(first, last):
            if ahead:
                prefetch(out, (b, i + ahead // 8, h))
            total, mixed = full(scores, 0), full(out, 0)
            begin, end = ptr[i], ptr[i + 1]
            for e in range(begin, end):
                if ahead:
                    prefetch(value, (b, source[min(e + ahead, final)], h))
                weight = scores[thread, e - start]
                total += weight
                if keep:
                    weight *= keep[b, edge[e], h] * keep_scale
                mixed += weigh(weight, value[b, source[e], h])
            share = 1 / where_above(1, total, 1, total)  # a row's largest term is 1, if it has any
            out[b, i, h] = weigh(share, mixed)
            if weights:
                for e in range(begin, end):
                    weights[b, edge[e], h] = scores[thread, e - start] * share


def _backward(
    task: int,
    thread: int,
    over_sources: int,
    query: Nodes,
    key: Nodes,
    value: Nodes,
    weights: Edges,
    keep: Mask,
    grad_out: Nodes,
    grad_weights: Edges,
    grad_query: Nodes,
    grad_key: Nodes,
    grad_value: Nodes,
    grad_scores: Edges,
    ptr: Index,
    other: Index,
    edge: Index,
    tiles: Index,
    num_tiles: int,
    ahead: int,
    heads: int,
    scale: float,
    keep_scale: float,
) -> None:
    """Runs over targets and then over sources, so that no two tasks add to one row."""
    b, tile = divmod(task, num_tiles)
    final = ptr[tiles[num_tiles]] - 1
    for h in range(0, heads, block_shape(query)[0]):
        for i in range(tiles[tile], tiles[tile + 1]):
            begin, end = ptr[i], ptr[i + 1]
            total = full(query, 0)
            if over_sources:
                if ahead:
                    prefetch(grad_key, (b, i + ahead // 8, h))
                    prefetch(grad_value, (b, i + ahead // 8, h))
                for e in range(begin, end):
                    if ahead:
                        soon = min(e + ahead, final)
                        prefetch(grad_scores, (b, edge[soon], h))
                        prefetch(query, (b, other[soon], h))
                    total += weigh(grad_scores[b, edge[e], h], query[b, other[e], h])
                grad_key[b, i, h] = total * scale
                total = full(query, 0)
                for e in range(begin, end):
                    if ahead:
                        soon = min(e + ahead, final)
                        prefetch(weights, (b, edge[soon], h))
                        prefetch(grad_out, (b, other[soon], h))
                    weight = weights[b, edge[e], h]
                    if keep:
                        weight *= keep[b, edge[e], h] * keep_scale
                    total += weigh(weight, grad_out[b, other[e], h])
                grad_value[b, i, h] = total
            else:
                if ahead:
                    prefetch(grad_out, (b, i + ahead // 8, h))
                    prefetch(grad_query, (b, i + ahead // 8, h))
                incoming, mean = grad_out[b, i, h], full(weights, 0)
                for e in range(begin, end):
                    if ahead:
                        soon = min(e + ahead, final)
                        prefetch(weights, (b, edge[soon], h))
                        prefetch(grad_scores, (b, edge[soon], h))
                        prefetch(value, (b, other[soon], h))
                        prefetch(key, (b, other[soon], h))
                    at = (b, edge[e], h)
                    slope = row_sums(incoming * value[b, other[e], h])
                    if keep:
                        slope *= keep[at] * keep_scale
                    if grad_weights:
                        slope += grad_weights[at]
                    grad_scores[at] = slope
                    mean += weights[at] * slope
                for e in range(begin, end):
                    at = (b, edge[e], h)
                    slope = weights[at] * (grad_scores[at] - mean)
                    grad_scores[at] = slope
                    total += weigh(slope, key[b, other[e], h])
                grad_query[b, i, h] = total * scale


@functools.cache
def head_group(dtype: torch.dtype, heads: int, channels: int) -> int:
    """The most heads that divide ``heads`` and fit in half of the registers."""
    lanes = REGISTER_BITS // 8 // accumulator_dtype(dtype).itemsize
    most = min(lanes, REGISTER_COUNT // 2 // -(-channels // lanes))
    return max((group for group in range(1, most + 1) if heads % group == 0), default=1)


@functools.cache
def _kernel(function: Any, dtype: torch.dtype, group: int, channels: int) -> Kernel:
    real = accumulator_dtype(dtype)
    return Kernel(
        function,
        Nodes=Array(dtype, 4, (group, channels)),
        Edges=Array(real, 3, (1, group)),
        Mask=Array(torch.bool, 3, (1, group), real=real),
    )


def _look_ahead(key: Tensor, edges: int) -> int:
    """How many edges ahead to prefetch.

    It nearly halves the time from memory, but slows the cache.
    """
    return edges if key.nbytes > _CACHED_BYTES else 0


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pattern: AttentionPattern,
    bias: Tensor | None,
    keep: Tensor | None,
    scale: float,
    keep_scale: float,
    out: Tensor,
    weights: Tensor | None,
) -> None:
    """Fills ``out`` and, if given, ``weights``."""
    *batch, _, heads, channels = query.shape
    samples, dtype, rows = batch[0] if batch else 1, query.dtype, pattern.by_target
    real, group = accumulator_dtype(dtype), head_group(dtype, heads, channels)
    threads = thread_count(2 * samples * pattern.size * heads * channels)
    scores = query.new_empty((threads, rows.largest_tile + _EXP_RUN, group), dtype=real)
    _kernel(_forward, dtype, group, channels)(
        samples * rows.num_tiles, threads,
        query, key, value, bias, keep, out, weights, scores,
        rows.ptr, rows.neighbour, rows.edge, rows.tiles, rows.num_tiles,
        _look_ahead(key, 128), heads, scale, keep_scale, torch.finfo(real).min,
    )  # fmt: skip


def backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pattern: AttentionPattern,
    weights: Tensor,
    keep: Tensor | None,
    scale: float,
    keep_scale: float,
    grad_out: Tensor,
    grad_weights: Tensor | None,
    grads: tuple[Tensor, ...],
) -> None:
    """Fills ``grads``: those of the query, the key, the value and the scores."""
    *batch, _, heads, channels = query.shape
    samples = batch[0] if batch else 1
    kernel = _kernel(_backward, query.dtype, head_group(query.dtype, heads, channels), channels)
    threads = thread_count(2 * samples * pattern.size * heads * channels)
    for over_sources, rows in enumerate((pattern.by_target, pattern.by_source)):
        kernel(
            samples * rows.num_tiles, threads, over_sources,
            query, key, value, weights, keep, grad_out, grad_weights, *grads,
            rows.ptr, rows.neighbour, rows.edge, rows.tiles, rows.num_tiles,
            _look_ahead(key, 64), heads, scale, keep_scale,
        )  # fmt: skip
