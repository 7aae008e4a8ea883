"""The neighbourhood sum of a semantic graph convolution on the CPU.

The channel count is not compiled in, so one kernel serves every layer of a network.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.runtime.cpu.array import Array, block_shape, full, prefetch, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.vector import REGISTER_BITS, exp, sum_like, where_above
from meshgraph.ops.runtime.memory import accumulator_dtype

type Index = Any
type Halves = Any  # [B, N, 2, C]: what a node sends to itself, and to its neighbours
type Nodes = Any  # [B, N, C]
type Edges = Any  # [S, E, C], or [S, E, 1] when channels share a weight
type Bias = Any  # [C]

_LEAST_TASKS, _LEAST_SAMPLES = 16, 16


@inline
def softmax(logits: Edges, weights: Edges, edge: Index, begin: int, end: int) -> None:
    """Normalises the edges in the slots ``begin:end``."""
    for c in range(0, logits.size, block_shape(logits)[1]):
        top, total = full(logits, -3e38), full(logits, 0)
        for e in range(begin, end):
            logit = logits[0, edge[e], c]
            top = where_above(logit, top, logit, top)
        for e in range(begin, end):
            term = exp(logits[0, edge[e], c] - top)
            weights[0, edge[e], c] = term
            total += term
        share = 1 / where_above(1, total, 1, total)
        for e in range(begin, end):
            weights[0, edge[e], c] *= share


@inline
def mix(
    own: Any, others: Any, weights: Edges, ptr: Index, source: Index, edge: Index, i: int, c: int
) -> Any:
    """The weighted sum at node ``i``. ``own[0, j]`` and ``others[0, j]`` are what ``j`` sends."""
    total, column = full(own, 0), c if block_shape(weights)[1] > 1 else 0
    for e in range(ptr[i], ptr[i + 1]):
        j = source[e]
        total += weights[0, edge[e], column] * (own if j == i else others)[0, j]
    return total


def _forward(
    task: int,
    thread: int,
    summing: int,
    h: Halves,
    logits: Edges,
    bias: Bias,
    out: Nodes,
    weights: Edges,
    ptr: Index,
    source: Index,
    edge: Index,
    tiles: Index,
    num_tiles: int,
    samples: int,
    parts: int,
) -> None:
    """Runs once for the weights, and again for the sums."""
    part, tile = divmod(task, num_tiles)
    if not summing:
        for i in range(tiles[tile], tiles[tile + 1]):
            softmax(logits, weights, edge, ptr[i], ptr[i + 1])
        return
    for b in range(part * samples // parts, (part + 1) * samples // parts):
        for i in range(tiles[tile], tiles[tile + 1]):
            for c in range(0, out.size, block_shape(out)[1]):
                prefetch(h, (b + 1, i, 0, c))
                prefetch(h, (b + 1, i, 1, c))
                own, others = starting_at(h, (b, 0, 0, c)), starting_at(h, (b, 0, 1, c))
                total = mix(own, others, weights, ptr, source, edge, i, c)
                out[b, i, c] = total + bias[c] if bias else total


@inline
def _softmax_backward(
    weights: Edges, partial: Edges, parts: int, edge: Index, begin: int, end: int
) -> None:
    """Sums the parts of the weights' gradient, and leaves the logits' gradient in the first."""
    for c in range(0, weights.size, block_shape(weights)[1]):
        mean = full(weights, 0)
        for e in range(begin, end):
            slope = partial[0, edge[e], c]
            for part in range(1, parts):
                slope += partial[part, edge[e], c]
            partial[0, edge[e], c] = slope
            mean += slope * weights[0, edge[e], c]
        for e in range(begin, end):
            partial[0, edge[e], c] = (partial[0, edge[e], c] - mean) * weights[0, edge[e], c]


def _backward(
    task: int,
    thread: int,
    finishing: int,
    h: Halves,
    weights: Edges,
    grad_out: Nodes,
    grad_h: Halves,
    partial: Edges,
    ptr: Index,
    target: Index,
    edge: Index,
    tiles: Index,
    num_tiles: int,
    samples: int,
    parts: int,
) -> None:
    """Runs over sources, for each part of the batch, and then over targets to finish the logits."""
    part, tile = divmod(task, num_tiles)
    if finishing:
        for i in range(tiles[tile], tiles[tile + 1]):
            _softmax_backward(weights, partial, parts, edge, ptr[i], ptr[i + 1])
        return
    first = part * samples // parts
    for b in range(first, (part + 1) * samples // parts):
        for j in range(tiles[tile], tiles[tile + 1]):
            for c in range(0, h.size, block_shape(h)[1]):
                prefetch(h, (b + 1, j, 0, c))
                prefetch(h, (b + 1, j, 1, c))
                prefetch(grad_out, (b + 1, j, c))
                own, others, column = (
                    full(h, 0),
                    full(h, 0),
                    c if block_shape(weights)[1] > 1 else 0,
                )
                for e in range(ptr[j], ptr[j + 1]):
                    i, at = target[e], (part, edge[e], column)
                    incoming, weight = grad_out[b, i, c], weights[0, edge[e], column]
                    slope = sum_like(incoming * h[b, j, int(i != j), c], weight)
                    partial[at] = slope + partial[at] if b > first or column != c else slope
                    if i == j:
                        own += weight * incoming
                    else:
                        others += weight * incoming
                grad_h[b, j, 0, c], grad_h[b, j, 1, c] = own, others


@functools.cache
def _kernel(function: Any, dtype: torch.dtype, shared: bool) -> Kernel:
    real = accumulator_dtype(dtype)
    block = (1, 4 * REGISTER_BITS // 8 // real.itemsize)
    return Kernel(
        function,
        Halves=Array(dtype, 4, block, clipped=True),
        Nodes=Array(dtype, 3, block, clipped=True),
        Edges=Array(real, 3, (1, 1) if shared else block, clipped=True),
        Bias=Array(real, 1, block, clipped=True),
    )


def _parts(samples: int, tiles: int) -> int:
    """How many parts the batch is cut into, so that even a skeleton gives the threads work."""
    return min(-(-samples // _LEAST_SAMPLES), -(-_LEAST_TASKS // max(tiles, 1)))


def forward(
    h: Tensor,
    logits: Tensor,
    bias: Tensor | None,
    pattern: AttentionPattern,
    out: Tensor,
    weights: Tensor,
) -> None:
    """Fills ``out`` ``[B, N, C]`` and ``weights``."""
    samples, channels, rows = h.shape[0], h.shape[-1], pattern.by_target
    kernel = _kernel(_forward, h.dtype, logits.shape[1] != channels)
    parts = _parts(samples, rows.num_tiles)
    for summing, tasks, repeats in ((0, 1, 4), (1, parts, samples)):
        kernel(
            tasks * rows.num_tiles, thread_count(repeats * pattern.size * channels), summing,
            h, logits, bias, out, weights,
            rows.ptr, rows.neighbour, rows.edge, rows.tiles, rows.num_tiles, samples, parts,
        )  # fmt: skip


def backward(
    h: Tensor,
    weights: Tensor,
    pattern: AttentionPattern,
    grad_out: Tensor,
    grad_h: Tensor,
    grad_logits: Tensor,
) -> None:
    """Fills ``grad_h`` and ``grad_logits``."""
    samples, channels = h.shape[0], h.shape[-1]
    if not samples:
        grad_logits.zero_()
        return
    kernel = _kernel(_backward, h.dtype, weights.shape[1] != channels)
    parts = _parts(samples, pattern.by_source.num_tiles)
    partial = grad_logits if parts == 1 else weights.new_empty(parts, *weights.shape)
    passes = ((0, pattern.by_source, parts, 2 * samples), (1, pattern.by_target, 1, parts))
    for finishing, rows, tasks, repeats in passes:
        kernel(
            tasks * rows.num_tiles, thread_count(repeats * pattern.size * channels), finishing,
            h, weights, grad_out, grad_h, partial,
            rows.ptr, rows.neighbour, rows.edge, rows.tiles, rows.num_tiles, samples, parts,
        )  # fmt: skip
    if parts > 1:
        grad_logits.copy_(partial[0])
