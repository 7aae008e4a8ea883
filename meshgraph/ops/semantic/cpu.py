"""The neighbourhood sum of a semantic graph convolution on the CPU.

The channel count is not compiled in, so one kernel serves every layer of a network.
In the kernels, ``b`` is a sample, ``i`` a target, ``j`` a source and ``c`` a block's first channel.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.pattern.adjacency import Adjacency
from meshgraph.ops.runtime.cpu.array import Array, block_shape, full, prefetch, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.vector import REGISTER_BITS, exp, sum_like, where_above
from meshgraph.ops.runtime.memory import accumulator_dtype

type Index = Any  # int32: a field of an Adjacency
type Projections = Any  # [B, N, 2, C]: what a node sends to itself, and to its neighbours
type Nodes = Any  # [B, N, C]
type Edges = Any  # [parts or 1, E, C], or [parts or 1, E, 1] when channels share a weight
type Bias = Any  # [C]

# Where the two projections lie in their dimension.
_TO_SELF, _TO_OTHERS = range(2)

_LOWEST = -3e38  # where a maximum starts; it is finite, so that a row of -inf gives zeros
_MIN_TASKS = 16
_MIN_SAMPLES_PER_PART = 16
_REGISTERS_PER_BLOCK = 4
_SOFTMAX_WORK = 4  # multiply-adds that one weight is worth


@inline
def softmax(logits: Edges, weights: Edges, edge: Index, begin: int, end: int) -> None:
    """Normalises the edges in the slots ``begin:end``."""
    for c in range(0, logits.size, block_shape(logits)[1]):
        largest = full(logits, _LOWEST)
        for slot in range(begin, end):
            logit = logits[0, edge[slot], c]
            largest = where_above(logit, largest, logit, largest)

        total = full(logits, 0)
        for slot in range(begin, end):
            term = exp(logits[0, edge[slot], c] - largest)
            weights[0, edge[slot], c] = term
            total += term

        scale = 1 / where_above(1, total, 1, total)  # a row's largest term is 1, if it has any
        for slot in range(begin, end):
            weights[0, edge[slot], c] *= scale


@inline
def _weight_column(weights: Edges, c: int) -> int:
    """Where the weights of the channels from ``c`` on lie: at 0 if all channels share one."""
    return c if block_shape(weights)[1] > 1 else 0


@inline
def mix(
    own: Any, others: Any, weights: Edges, ptr: Index, source: Index, edge: Index, i: int, c: int
) -> Any:
    """The weighted sum at node ``i``, for the block of channels that starts at ``c``.

    ``own[0, j]`` is that block of what node ``j`` sends to itself, and ``others[0, j]`` of what it
    sends to its neighbours.
    """
    column = _weight_column(weights, c)
    total = full(own, 0)
    for slot in range(ptr[i], ptr[i + 1]):
        j = source[slot]
        messages = own if j == i else others
        total += weights[0, edge[slot], column] * messages[0, j]
    return total


def _forward(
    task: int,
    thread: int,
    summing: int,
    projections: Projections,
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
    """Runs once for the weights, and again, ``summing``, for the output.

    A task is a tile of targets in one of the ``parts`` of the batch.
    """
    part, tile = divmod(task, num_tiles)
    if not summing:
        for i in range(tiles[tile], tiles[tile + 1]):
            softmax(logits, weights, edge, ptr[i], ptr[i + 1])
        return

    for b in range(part * samples // parts, (part + 1) * samples // parts):
        for i in range(tiles[tile], tiles[tile + 1]):
            for c in range(0, out.size, block_shape(out)[1]):
                prefetch(projections, (b + 1, i, _TO_SELF, c))
                prefetch(projections, (b + 1, i, _TO_OTHERS, c))
                own = starting_at(projections, (b, 0, _TO_SELF, c))
                others = starting_at(projections, (b, 0, _TO_OTHERS, c))
                total = mix(own, others, weights, ptr, source, edge, i, c)
                out[b, i, c] = total + bias[c] if bias else total


@inline
def _softmax_backward(
    weights: Edges, grads: Edges, parts: int, edge: Index, begin: int, end: int
) -> None:
    """Sums the parts of the weights' gradient, and leaves the logits' gradient in ``grads[0]``."""
    for c in range(0, weights.size, block_shape(weights)[1]):
        mean = full(weights, 0)
        for slot in range(begin, end):
            grad = grads[0, edge[slot], c]
            for part in range(1, parts):
                grad += grads[part, edge[slot], c]
            grads[0, edge[slot], c] = grad
            mean += grad * weights[0, edge[slot], c]

        for slot in range(begin, end):
            at = (0, edge[slot], c)
            grads[at] = (grads[at] - mean) * weights[at]


def _backward(
    task: int,
    thread: int,
    finishing: int,
    projections: Projections,
    weights: Edges,
    grad_out: Nodes,
    grad_projections: Projections,
    grad_weights: Edges,
    ptr: Index,
    target: Index,
    edge: Index,
    tiles: Index,
    num_tiles: int,
    samples: int,
    parts: int,
) -> None:
    """Runs over sources, for each part of the batch, and then, ``finishing``, over targets.

    The second run turns ``grad_weights[0]`` into the gradient of the logits.
    """
    part, tile = divmod(task, num_tiles)
    if finishing:
        for i in range(tiles[tile], tiles[tile + 1]):
            _softmax_backward(weights, grad_weights, parts, edge, ptr[i], ptr[i + 1])
        return

    first_sample = part * samples // parts
    for b in range(first_sample, (part + 1) * samples // parts):
        for j in range(tiles[tile], tiles[tile + 1]):
            for c in range(0, projections.size, block_shape(projections)[1]):
                prefetch(projections, (b + 1, j, _TO_SELF, c))
                prefetch(projections, (b + 1, j, _TO_OTHERS, c))
                prefetch(grad_out, (b + 1, j, c))
                column = _weight_column(weights, c)
                adds_to_earlier = b > first_sample or column != c

                grad_own = full(projections, 0)
                grad_others = full(projections, 0)
                for slot in range(ptr[j], ptr[j + 1]):
                    i = target[slot]
                    grad = grad_out[b, i, c]
                    weight = weights[0, edge[slot], column]
                    message = projections[b, j, _TO_SELF if i == j else _TO_OTHERS, c]

                    at = (part, edge[slot], column)
                    term = sum_like(grad * message, weight)
                    grad_weights[at] = term + grad_weights[at] if adds_to_earlier else term
                    if i == j:
                        grad_own += weight * grad
                    else:
                        grad_others += weight * grad
                grad_projections[b, j, _TO_SELF, c] = grad_own
                grad_projections[b, j, _TO_OTHERS, c] = grad_others


@functools.cache
def _kernel(function: Any, dtype: torch.dtype, shares_weights: bool) -> Kernel:
    sum_dtype = accumulator_dtype(dtype)
    lanes = REGISTER_BITS // 8 // sum_dtype.itemsize
    block = (1, _REGISTERS_PER_BLOCK * lanes)
    return Kernel(
        function,
        Projections=Array(dtype, 4, block, clipped=True),
        Nodes=Array(dtype, 3, block, clipped=True),
        Edges=Array(sum_dtype, 3, (1, 1) if shares_weights else block, clipped=True),
        Bias=Array(sum_dtype, 1, block, clipped=True),
    )


def _count_parts(samples: int, tiles: int) -> int:
    """How many parts the batch is cut into, so that even a skeleton gives the threads work."""
    wanted = -(-_MIN_TASKS // max(tiles, 1))
    possible = -(-samples // _MIN_SAMPLES_PER_PART)
    return min(wanted, possible)


def _graph_arguments(rows: Adjacency) -> tuple[Any, ...]:
    """The arguments of both kernels from ``ptr`` to ``num_tiles``."""
    return rows.ptr, rows.neighbour, rows.edge, rows.tiles, rows.num_tiles


def forward(
    projections: Tensor,
    logits: Tensor,
    bias: Tensor | None,
    pattern: AttentionPattern,
    out: Tensor,
    weights: Tensor,
) -> None:
    """Fills ``out`` ``[B, N, C]`` and ``weights``."""
    samples, _, _, channels = projections.shape
    kernel = _kernel(_forward, projections.dtype, logits.shape[1] != channels)
    rows = pattern.by_target
    parts = _count_parts(samples, rows.num_tiles)
    work = pattern.size * channels
    args = (projections, logits, bias, out, weights, *_graph_arguments(rows), samples, parts)

    summing = False
    kernel(rows.num_tiles, thread_count(_SOFTMAX_WORK * work), summing, *args)
    summing = True
    kernel(parts * rows.num_tiles, thread_count(samples * work), summing, *args)


def backward(
    projections: Tensor,
    weights: Tensor,
    pattern: AttentionPattern,
    grad_out: Tensor,
    grad_projections: Tensor,
    grad_logits: Tensor,
) -> None:
    """Fills ``grad_projections`` and ``grad_logits``."""
    samples, _, _, channels = projections.shape
    if not samples:
        grad_logits.zero_()
        return

    kernel = _kernel(_backward, projections.dtype, weights.shape[1] != channels)
    parts = _count_parts(samples, pattern.by_source.num_tiles)
    work = pattern.size * channels
    grad_weights = grad_logits if parts == 1 else weights.new_empty(parts, *weights.shape)
    tensors = (projections, weights, grad_out, grad_projections, grad_weights)

    finishing = False
    args = (*tensors, *_graph_arguments(pattern.by_source), samples, parts)
    kernel(parts * pattern.by_source.num_tiles, thread_count(2 * samples * work), finishing, *args)

    finishing = True
    args = (*tensors, *_graph_arguments(pattern.by_target), samples, parts)
    kernel(pattern.by_target.num_tiles, thread_count(parts * work), finishing, *args)
    if parts > 1:
        grad_logits.copy_(grad_weights[0])
