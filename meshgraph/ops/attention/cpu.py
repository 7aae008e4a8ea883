"""Sparse attention on the CPU.

A task is a tile of consecutive nodes in one sample. Heads are taken in groups that fill about half
of the registers, so a node's query or running sum stays there while its neighbours stream past.
A node takes all its groups before the next one starts, so that memory is read in whole rows.
The score is a constant of each compiled kernel, so the branches on it cost nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from numba import types
from torch import Tensor

from meshgraph.ops.attention.scores import DOT, GAT, GAT_V2
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.runtime.cpu.array import Array, block_shape, full, prefetch, reblock
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.vector import (
    REGISTER_BITS,
    REGISTER_COUNT,
    exp,
    row_sums,
    weigh,
    where_above,
)
from meshgraph.ops.runtime.memory import accumulator_dtype

type Index = Any
type Nodes = Any  # [B, N, H, C]; an item is a group of heads
type Edges = Any  # [B, E, H]; an item has one number for each head of a group
type Mask = Any  # the same, of booleans
type Vectors = Any  # like Nodes, but never of half precision
type Score = Any

_EXP_RUN = 32  # scores exponentiated at once, whatever edge or head they belong to
_CACHED_BYTES = 2 << 20  # of one input, for all eight tensors of a step to stay in the cache
_PREFETCHED_BYTES = 12 << 10  # of one input, on their way at a time


@inline
def _rectify(x: Any, slope: float) -> Any:
    return where_above(x, 0, x, x * slope)


@inline
def _sums(q: Any, k: Any, features: Nodes, at: tuple[int, int, int]) -> Any:
    """What GATv2 rectifies."""
    return q + k + features[at] if features else q + k


def _forward(
    task: int,
    thread: int,
    query: Nodes,
    key: Nodes,
    value: Nodes,
    bias: Edges,
    keep: Mask,
    vectors: Vectors,
    features: Nodes,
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
    factor: float,
    keep_scale: float,
    kind: Score,
    lowest: float,
) -> None:
    b, tile = divmod(task, num_tiles)
    first, last = tiles[tile], tiles[tile + 1]
    start, final = ptr[first], ptr[tiles[num_tiles]] - 1
    group = block_shape(query)[0]
    runs = reblock(scores, 1, _EXP_RUN)
    for i in range(first, last):
        begin, end = ptr[i], ptr[i + 1]
        for h in range(0, heads, group):
            if ahead:
                prefetch(query, (b, i + ahead // 8, h))
            q = query[b, i, h]
            own = row_sums(q * vectors[0, 0, h]) if kind == GAT else full(scores, 0)
            probe = q if kind == DOT else vectors[0, 1 if kind == GAT else 0, h]
            top = full(scores, lowest)  # finite, so that a row of -inf gives zeros and not NaN
            for e in range(begin, end):
                if ahead:
                    prefetch(key, (b, source[min(e + ahead, final)], h))
                k = key[b, source[e], h]
                if kind == GAT_V2:
                    k = _rectify(_sums(q, k, features, (b, edge[e], h)), factor)
                score = row_sums(probe * k)
                if kind == DOT:
                    score *= factor
                if bias:
                    score += bias[b, edge[e], h]
                if kind == GAT:
                    score = _rectify(score + own, factor)
                scores[thread, e - start, h] = score
                top = where_above(score, top, score, top)
            for e in range(begin - start, end - start):
                scores[thread, e, h] -= top
    for offset in range(0, (ptr[last] - start) * heads, _EXP_RUN):
        runs[thread, 0, offset] = exp(runs[thread, 0, offset])
    for i in range(first, last):
        begin, end = ptr[i], ptr[i + 1]
        for h in range(0, heads, group):
            if ahead:
                prefetch(out, (b, i + ahead // 8, h))
            total, mixed = full(scores, 0), full(out, 0)
            for e in range(begin, end):
                if ahead:
                    prefetch(value, (b, source[min(e + ahead, final)], h))
                weight = scores[thread, e - start, h]
                total += weight
                if keep:
                    weight *= keep[b, edge[e], h] * keep_scale
                mixed += weigh(weight, value[b, source[e], h])
            share = 1 / where_above(1, total, 1, total)  # a row's largest term is 1, if it has any
            out[b, i, h] = weigh(share, mixed)
            if weights:
                for e in range(begin, end):
                    weights[b, edge[e], h] = scores[thread, e - start, h] * share


def _over_targets(
    task: int,
    thread: int,
    query: Nodes,
    key: Nodes,
    value: Nodes,
    bias: Edges,
    keep: Mask,
    vectors: Vectors,
    features: Nodes,
    weights: Edges,
    grad_out: Nodes,
    grad_weights: Edges,
    grad_query: Nodes,
    grad_scores: Edges,
    grad_features: Nodes,
    partial: Vectors,
    ptr: Index,
    other: Index,
    edge: Index,
    tiles: Index,
    num_tiles: int,
    ahead: int,
    heads: int,
    factor: float,
    keep_scale: float,
    kind: Score,
) -> None:
    """The gradients of scores, queries and features, and this task's part of the first vector's."""
    b, tile = divmod(task, num_tiles)
    final = ptr[tiles[num_tiles]] - 1
    for i in range(tiles[tile], tiles[tile + 1]):
        begin, end = ptr[i], ptr[i + 1]
        for h in range(0, heads, block_shape(query)[0]):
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
                    if kind == DOT:
                        prefetch(key, (b, other[soon], h))
                at = (b, edge[e], h)
                slope = row_sums(incoming * value[b, other[e], h])
                if keep:
                    slope *= keep[at] * keep_scale
                if grad_weights:
                    slope += grad_weights[at]
                grad_scores[at] = slope
                mean += weights[at] * slope
            q, total, slopes = query[b, i, h], full(query, 0), full(weights, 0)
            learned = full(query, 0)
            own = row_sums(q * vectors[0, 0, h]) if kind == GAT else slopes
            for e in range(begin, end):
                at, k = (b, edge[e], h), key[b, other[e], h]
                slope = weights[at] * (grad_scores[at] - mean)
                if kind == DOT:
                    total += weigh(slope, k)
                elif kind == GAT:
                    score = row_sums(vectors[0, 1, h] * k)
                    score = (score + bias[at] if bias else score) + own
                    slope = where_above(score, 0, slope, slope * factor)
                    slopes += slope
                else:
                    sums = _sums(q, k, features, at)
                    through = weigh(slope, where_above(sums, 0, 1, factor))
                    total, learned = total + through, learned + through * sums
                    if features:
                        grad_features[at] = through * vectors[0, 0, h]
                grad_scores[at] = slope
            if kind == DOT:
                grad_query[b, i, h] = total * factor
            elif kind == GAT:
                grad_query[b, i, h] = weigh(slopes, vectors[0, 0, h])
                partial[0, task, h] += weigh(slopes, q)
            else:
                grad_query[b, i, h] = total * vectors[0, 0, h]
                partial[0, task, h] += learned


def _over_sources(
    task: int,
    thread: int,
    query: Nodes,
    key: Nodes,
    keep: Mask,
    vectors: Vectors,
    features: Nodes,
    weights: Edges,
    grad_out: Nodes,
    grad_scores: Edges,
    grad_key: Nodes,
    grad_value: Nodes,
    partial: Vectors,
    shared: int,
    ptr: Index,
    other: Index,
    edge: Index,
    tiles: Index,
    num_tiles: int,
    ahead: int,
    heads: int,
    factor: float,
    keep_scale: float,
    kind: Score,
) -> None:
    """The gradients of keys and values, and this task's part of the second vector's."""
    b, tile = divmod(task, num_tiles)
    final = ptr[tiles[num_tiles]] - 1
    for j in range(tiles[tile], tiles[tile + 1]):
        begin, end = ptr[j], ptr[j + 1]
        for h in range(0, heads, block_shape(query)[0]):
            if ahead:
                prefetch(grad_value, (b, j + ahead // 8, h))
                if kind == DOT:
                    prefetch(grad_key, (b, j + ahead // 8, h))
            k, total, slopes = key[b, j, h], full(query, 0), full(weights, 0)
            for e in range(begin, end):
                if ahead:
                    soon = min(e + ahead, final)
                    prefetch(grad_scores, (b, edge[soon], h))
                    if kind != GAT:
                        prefetch(query, (b, other[soon], h))
                at = (b, edge[e], h)
                if kind == DOT:
                    total += weigh(grad_scores[at], query[b, other[e], h])
                elif kind == GAT:
                    slopes += grad_scores[at]
                else:
                    sums = _sums(query[b, other[e], h], k, features, at)
                    total += weigh(grad_scores[at], where_above(sums, 0, 1, factor))
            if kind == DOT:
                grad_key[b, j, h], total = total * factor, full(query, 0)
            elif kind == GAT:
                total = weigh(slopes, vectors[0, 1, h])
                partial[0, task, h] += weigh(slopes, k)
            else:
                total *= vectors[0, 0, h]
            if kind != DOT and shared:
                total += grad_value[b, j, h]
            for e in range(begin, end):
                if ahead:
                    soon = min(e + ahead, final)
                    prefetch(weights, (b, edge[soon], h))
                    prefetch(grad_out, (b, other[soon], h))
                weight = weights[b, edge[e], h]
                if keep:
                    weight *= keep[b, edge[e], h] * keep_scale
                total += weigh(weight, grad_out[b, other[e], h])
            grad_value[b, j, h] = total


@functools.cache
def head_group(dtype: torch.dtype, heads: int, channels: int, score: int = DOT) -> int:
    """The most heads that divide ``heads`` and fit in half of the registers, or for the scores
    that hold more, a quarter.
    """
    lanes = REGISTER_BITS // 8 // accumulator_dtype(dtype).itemsize
    most = min(lanes, REGISTER_COUNT // (2 if score == DOT else 4) // -(-channels // lanes))
    return max((group for group in range(1, most + 1) if heads % group == 0), default=1)


@functools.cache
def _kernel(function: Any, dtype: torch.dtype, group: int, channels: int, score: int) -> Kernel:
    real = accumulator_dtype(dtype)
    return Kernel(
        function,
        Nodes=Array(dtype, 4, (group, channels)),
        Vectors=Array(real, 4, (group, channels)),
        Edges=Array(real, 3, (1, group)),
        Mask=Array(torch.bool, 3, (1, group), real=real),
        Score=types.IntegerLiteral(score),
    )


def _look_ahead(key: Tensor) -> int:
    """How many edges ahead to prefetch. It halves the time from memory, but slows the cache."""
    if key.nbytes <= _CACHED_BYTES:
        return 0
    row_bytes = key.shape[-2] * key.shape[-1] * key.itemsize
    return min(max(_PREFETCHED_BYTES // row_bytes, 8), 128)


def forward(
    inputs: Sequence[Any],
    pattern: AttentionPattern,
    factor: float,
    keep_scale: float,
    score: int,
    out: Tensor,
    weights: Tensor | None,
) -> None:
    """Fills ``out`` and, if given, ``weights``.

    Args:
        inputs: The query, key, value, bias, dropout mask, vectors and features.
    """
    *batch, _, heads, channels = out.shape
    samples, dtype, rows = batch[0] if batch else 1, out.dtype, pattern.by_target
    real, group = accumulator_dtype(dtype), head_group(dtype, heads, channels, score)
    threads = thread_count(2 * samples * pattern.size * heads * channels)
    scores = out.new_empty((threads, rows.largest_tile + _EXP_RUN, heads), dtype=real)
    _kernel(_forward, dtype, group, channels, score)(
        samples * rows.num_tiles, threads, *inputs, out, weights, scores,
        rows.ptr, rows.neighbour, rows.edge, rows.tiles, rows.num_tiles,
        _look_ahead(inputs[1]), heads, factor, keep_scale, score, torch.finfo(real).min,
    )  # fmt: skip


def backward(
    inputs: Sequence[Any],
    pattern: AttentionPattern,
    factor: float,
    keep_scale: float,
    score: int,
    shared: bool,
    results: Sequence[Any],
    grads: Sequence[Tensor],
) -> None:
    """Runs over targets and then over sources, so that no two tasks add to one row.

    Args:
        results: The weights, and the gradients of the output and of the weights.
        grads: To fill: those of the query, key, value, scores, vectors and features.
    """
    query, key, _, _, keep, vectors, features = inputs
    grad_query, grad_key, grad_value, grad_scores, grad_vectors, grad_features = grads
    *batch, _, heads, channels = query.shape
    samples, group = batch[0] if batch else 1, head_group(query.dtype, heads, channels, score)
    threads = thread_count(2 * samples * pattern.size * heads * channels)
    for side, rows in enumerate((pattern.by_target, pattern.by_source)):
        tasks, learns = samples * rows.num_tiles, score != DOT and side < len(vectors)
        partial = vectors.new_zeros(tasks, heads, channels) if learns else None
        if side == 0:
            args = (*inputs, *results, grad_query, grad_scores, grad_features, partial)
        else:
            args = (
                query,
                key,
                keep,
                vectors,
                features,
                *results[:2],
                grad_scores,
                grad_key,
                grad_value,
                partial,
                shared,
            )
        _kernel(_over_sources if side else _over_targets, query.dtype, group, channels, score)(
            tasks, threads, *args, rows.ptr, rows.neighbour, rows.edge, rows.tiles, rows.num_tiles,
            _look_ahead(key), heads, factor, keep_scale, score,
        )  # fmt: skip
        if partial is not None:
            torch.sum(partial, 0, out=grad_vectors[side])
