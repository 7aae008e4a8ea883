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

_LOWEST = -3e38  # a running maximum's start; finite, so that a row of -inf gives zeros
_MIN_TASKS = 16
_MIN_SAMPLES_PER_PART = 16
_REGISTERS_PER_BLOCK = 4
_SOFTMAX_WORK = 4  # the cost of one softmax weight, in multiply-adds


@inline
def softmax(logits: Edges, weights: Edges, edge: Index, begin: int, end: int) -> None:
    """Normalises the edges in the slots ``begin:end``."""
    for c in range(0, logits.size, block_shape(logits)[1]):
        largest = full(logits, _LOWEST)
        for slot in range(begin, end):
            logit = logits[0, edge[slot], c]
            largest = where_above(logit, largest, logit, largest)  # the maximum

        total = full(logits, 0)
        for slot in range(begin, end):
            term = exp(logits[0, edge[slot], c] - largest)
            weights[0, edge[slot], c] = term
            total += term

        # 1 / max(total, 1). The largest term is 1, so this only guards a row without any weight.
        scale = 1 / where_above(1, total, 1, total)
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
    is_output_pass: int,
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
    batch_size: int,
    parts: int,
) -> None:
    """Runs twice: first for the softmax weights, then with ``is_output_pass`` for the output.

    A task is a tile of targets in one of the ``parts`` of the batch.
    """
    part, tile = divmod(task, num_tiles)
    if not is_output_pass:
        for i in range(tiles[tile], tiles[tile + 1]):
            softmax(logits, weights, edge, ptr[i], ptr[i + 1])
        return

    for b in range(part * batch_size // parts, (part + 1) * batch_size // parts):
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
    is_softmax_pass: int,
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
    batch_size: int,
    parts: int,
) -> None:
    """Runs twice: over sources for each part of the batch, and then over targets.

    The second run, with ``is_softmax_pass``, turns ``grad_weights[0]`` into the logits' gradient.
    """
    part, tile = divmod(task, num_tiles)
    if is_softmax_pass:
        for i in range(tiles[tile], tiles[tile + 1]):
            _softmax_backward(weights, grad_weights, parts, edge, ptr[i], ptr[i + 1])
        return

    first_sample = part * batch_size // parts
    for b in range(first_sample, (part + 1) * batch_size // parts):
        for j in range(tiles[tile], tiles[tile + 1]):
            for c in range(0, projections.size, block_shape(projections)[1]):
                prefetch(projections, (b + 1, j, _TO_SELF, c))
                prefetch(projections, (b + 1, j, _TO_OTHERS, c))
                prefetch(grad_out, (b + 1, j, c))
                column = _weight_column(weights, c)
                accumulate = b > first_sample or column != c

                grad_own = full(projections, 0)
                grad_others = full(projections, 0)
                for slot in range(ptr[j], ptr[j + 1]):
                    i = target[slot]
                    grad = grad_out[b, i, c]
                    weight = weights[0, edge[slot], column]
                    message = projections[b, j, _TO_SELF if i == j else _TO_OTHERS, c]

                    at = (part, edge[slot], column)
                    term = sum_like(grad * message, weight)
                    grad_weights[at] = term + grad_weights[at] if accumulate else term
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


def _count_parts(batch_size: int, num_tiles: int) -> int:
    """How many parts the batch is cut into, so that even a tiny graph keeps the threads busy."""
    wanted = -(-_MIN_TASKS // max(num_tiles, 1))
    possible = -(-batch_size // _MIN_SAMPLES_PER_PART)
    return min(wanted, possible)


def _graph_arguments(adjacency: Adjacency) -> tuple[Any, ...]:
    """The arguments of both kernels from ``ptr`` to ``num_tiles``."""
    return adjacency.ptr, adjacency.neighbour, adjacency.edge, adjacency.tiles, adjacency.num_tiles


def forward(
    projections: Tensor,
    logits: Tensor,
    bias: Tensor | None,
    pattern: AttentionPattern,
    out: Tensor,
    weights: Tensor,
) -> None:
    """Fills ``out`` ``[B, N, C]`` and ``weights``."""
    batch_size, _, _, channels = projections.shape
    shares_weights = logits.shape[1] != channels
    kernel = _kernel(_forward, projections.dtype, shares_weights)
    adjacency = pattern.by_target
    parts = _count_parts(batch_size, adjacency.num_tiles)
    work = pattern.size * channels
    tensors = (projections, logits, bias, out, weights)
    args = (*tensors, *_graph_arguments(adjacency), batch_size, parts)

    is_output_pass = False
    kernel(adjacency.num_tiles, thread_count(_SOFTMAX_WORK * work), is_output_pass, *args)
    is_output_pass = True
    kernel(parts * adjacency.num_tiles, thread_count(batch_size * work), is_output_pass, *args)


def backward(
    projections: Tensor,
    weights: Tensor,
    pattern: AttentionPattern,
    grad_out: Tensor,
    grad_projections: Tensor,
    grad_logits: Tensor,
) -> None:
    """Fills ``grad_projections`` and ``grad_logits``."""
    batch_size, _, _, channels = projections.shape
    if not batch_size:
        grad_logits.zero_()
        return

    shares_weights = weights.shape[1] != channels
    kernel = _kernel(_backward, projections.dtype, shares_weights)
    parts = _count_parts(batch_size, pattern.by_source.num_tiles)
    work = pattern.size * channels
    grad_weights = grad_logits if parts == 1 else weights.new_empty(parts, *weights.shape)
    tensors = (projections, weights, grad_out, grad_projections, grad_weights)

    is_softmax_pass = False
    args = (*tensors, *_graph_arguments(pattern.by_source), batch_size, parts)
    num_tasks = parts * pattern.by_source.num_tiles
    kernel(num_tasks, thread_count(2 * batch_size * work), is_softmax_pass, *args)

    is_softmax_pass = True
    args = (*tensors, *_graph_arguments(pattern.by_target), batch_size, parts)
    kernel(pattern.by_target.num_tiles, thread_count(parts * work), is_softmax_pass, *args)
    if parts > 1:
        grad_logits.copy_(grad_weights[0])
