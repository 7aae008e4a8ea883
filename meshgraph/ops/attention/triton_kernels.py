"""The kernels that attend along edge lists, with a running softmax and no atomics.

The forward pass keeps a few numbers for each target and head, and nothing for an edge. The backward
pass scores the edges again. It runs over targets and then over sources, so that no two programs add
to one row.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from meshgraph.ops.attention import scores
from meshgraph.ops.attention.triton_lanes import (
    Rows,
    assign,
    for_heads,
    load_heads,
    load_scalars,
    merge,
    step,
    store_heads,
    store_scalars,
    where_used,
)
from meshgraph.ops.runtime.gpu.access import LOWEST, dropout

_DOT = tl.constexpr(scores.DOT)
_GAT = tl.constexpr(scores.GAT)
_GAT_V2 = tl.constexpr(scores.GAT_V2)

# The columns of a target's statistics: its highest score, one over its softmax's denominator, and
# for GAT its own term of the scores.
_TOP = tl.constexpr(0)
_SHARE = tl.constexpr(1)
_QUERY_TERM = tl.constexpr(2)


class Inputs(NamedTuple):
    """The op's arguments. Tensors are views, or ``None`` where they are absent."""

    query: Any
    key: Any
    value: Any
    bias: Any
    keep: Any
    vectors: Any
    features: Any
    factor: float
    keep_scale: float


class Results(NamedTuple):
    """What the forward pass writes."""

    out: Any
    weights: Any
    statistics: Any


class Gradients(NamedTuple):
    """What the backward pass reads, which is the first three, and writes."""

    out: Any
    weights: Any
    statistics: Any
    means: Any
    """For each target, the weighted mean of its weights' gradients."""
    query: Any
    """``None`` if the query is the value, whose gradient then takes both."""
    key: Any
    value: Any
    bias: Any
    vectors: Any
    """A row for each task, to be summed."""
    features: Any


@triton.jit
def _vector(inputs: Inputs, INDEX: tl.constexpr, own: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    """One of the learned vectors, in every lane. Where the score has no such vector, zeros."""
    vector = tl.zeros((TILE.lanes, TILE.group, TILE.width), tl.float32)
    if TILE.score == _GAT or (TILE.score == _GAT_V2 and INDEX == 0):
        lanes = 0 * own[1]
        everywhere = for_heads(lanes == 0, own[2], TILE)
        vector = load_heads(inputs.vectors, (0 * own[0], lanes + INDEX, own[2], everywhere), TILE)
    return vector


@triton.jit
def _term(heads: tl.tensor, vector: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """What the score needs of a query or key: for GAT one number, and otherwise all of it."""
    if TILE.score == _GAT:
        heads = tl.sum(heads * vector, 2)[:, :, None]
    return heads


@triton.jit
def _score(
    inputs: Inputs,
    query: tl.tensor,
    key: tl.tensor,
    vector: tl.tensor,
    edge: tl.tuple,
    TILE: tl.constexpr,
) -> tl.tuple:
    """An edge's score from its two terms, and its derivatives by them and by GATv2's vector.

    Derivatives that are not used are compiled away.
    """
    if TILE.score == _DOT:
        score = tl.sum(query * key, 2) * inputs.factor
        if inputs.bias is not None:
            score += load_scalars(inputs.bias, edge)
        by_query = key * inputs.factor
        by_key = query * inputs.factor
        by_vector = vector
    elif TILE.score == _GAT:
        score = tl.sum(query + key, 2)
        if inputs.bias is not None:
            score += load_scalars(inputs.bias, edge)
        gate = tl.where(score > 0, 1.0, inputs.factor)
        score *= gate
        by_query = gate[:, :, None]
        by_key = by_query
        by_vector = vector
    else:
        total = query + key
        if inputs.features is not None:
            total += load_heads(inputs.features, edge, TILE)
        gate = tl.where(total > 0, 1.0, inputs.factor)
        by_vector = total * gate
        score = tl.sum(by_vector * vector, 2)
        by_query = gate * vector
        by_key = by_query
    return tl.where(edge[3], score, float("-inf")), by_query, by_key, by_vector


@triton.jit
def _weight(score: tl.tensor, top: tl.tensor, share: tl.tensor) -> tl.tensor:
    """A score that is computed again may round to above the top."""
    return tl.exp(tl.where(score > top, 0.0, score - top)) * share


@triton.jit
def _dropout(inputs: Inputs, values: tl.tensor, edge: tl.tuple) -> tl.tensor:
    return dropout(inputs.keep, inputs.keep_scale, values, edge[0], edge[1], edge[2], edge[3])


@triton.jit
def _grad_weight(
    inputs: Inputs, grads: Gradients, grad_out: tl.tensor, value: tl.tensor, edge: tl.tuple
) -> tl.tensor:
    grad = _dropout(inputs, tl.sum(grad_out * value, 2), edge)
    if grads.weights is not None:
        grad += load_scalars(grads.weights, edge)
    return tl.where(edge[3], grad, 0.0)


@triton.jit
def _store_vector_grad(
    grads: Gradients,
    INDEX: tl.constexpr,
    task: tl.tensor,
    head: tl.tensor,
    values: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    at = (task, tl.full((1, 1), INDEX, tl.int32), head, head < TILE.heads)
    store_heads(grads.vectors, at, tl.sum(values, 0, keep_dims=True), TILE)


@triton.jit
def attend(
    program: tl.tensor,
    task: tl.tensor,
    rows: Rows,
    inputs: Inputs,
    results: Results,
    TILE: tl.constexpr,
) -> None:
    """The forward pass, over targets."""
    own, first, end = assign(program, rows, TILE)
    stride: tl.constexpr = TILE.lanes if TILE.hub else 1
    query_vector = _vector(inputs, 0, own, TILE)
    key_vector = _vector(inputs, 1, own, TILE)
    query = load_heads(inputs.query, where_used(own, first, end, TILE), TILE)
    query = _term(query, query_vector, TILE)

    top = tl.full((TILE.lanes, TILE.group), LOWEST, tl.float32)
    total = tl.zeros((TILE.lanes, TILE.group), tl.float32)
    mixed = tl.zeros((TILE.lanes, TILE.group, TILE.width), tl.float32)
    longest = tl.max(end - first)
    offset = 0
    while offset < longest:
        source, edge = step(rows, own, first + offset, end, TILE)
        key = load_heads(inputs.key, source, TILE)
        value = load_heads(inputs.value, source, TILE) if TILE.score == _DOT else key
        score = _score(inputs, query, _term(key, key_vector, TILE), query_vector, edge, TILE)[0]
        higher = tl.maximum(top, score)
        fade = tl.exp(top - higher)
        weight = tl.exp(score - higher)
        top = higher
        total = total * fade + weight
        mixed = mixed * fade[:, :, None] + _dropout(inputs, weight, edge)[:, :, None] * value
        offset += stride
    if TILE.hub:
        highest = tl.broadcast_to(tl.max(top, 0, keep_dims=True), top.shape)
        fade = tl.exp(top - highest)
        top = highest
        total = merge(total * fade, TILE)
        mixed = merge(mixed * fade[:, :, None], TILE)

    share = 1 / tl.where(total == 0, 1.0, total)
    store_heads(results.out, own, mixed * share[:, :, None], TILE)
    if results.statistics is not None:
        store_scalars(results.statistics, own, top, _TOP)
        store_scalars(results.statistics, own, share, _SHARE)
        if TILE.score == _GAT:
            store_scalars(results.statistics, own, tl.sum(query, 2), _QUERY_TERM)
    if results.weights is not None:
        offset = 0
        while offset < longest:
            source, edge = step(rows, own, first + offset, end, TILE)
            key = _term(load_heads(inputs.key, source, TILE), key_vector, TILE)
            score = _score(inputs, query, key, query_vector, edge, TILE)[0]
            store_scalars(results.weights, edge, _weight(score, top, share))
            offset += stride


@triton.jit
def differentiate_targets(
    program: tl.tensor,
    task: tl.tensor,
    rows: Rows,
    inputs: Inputs,
    grads: Gradients,
    TILE: tl.constexpr,
) -> None:
    """The queries' gradients, and the means that the pass over sources needs."""
    own, first, end = assign(program, rows, TILE)
    used = where_used(own, first, end, TILE)
    stride: tl.constexpr = TILE.lanes if TILE.hub else 1
    query_vector = _vector(inputs, 0, own, TILE)
    key_vector = _vector(inputs, 1, own, TILE)
    query = _term(load_heads(inputs.query, used, TILE), query_vector, TILE)
    grad_out = load_heads(grads.out, used, TILE)
    top = load_scalars(grads.statistics, used, _TOP)
    share = load_scalars(grads.statistics, used, _SHARE)

    # The mean is known only after the last edge, so its part is summed apart and then taken off.
    mean = tl.zeros((TILE.lanes, TILE.group), tl.float32)
    grad_query = tl.zeros_like(query)
    per_mean = tl.zeros_like(query)
    longest = tl.max(end - first)
    offset = 0
    while offset < longest:
        source, edge = step(rows, own, first + offset, end, TILE)
        key = load_heads(inputs.key, source, TILE)
        value = load_heads(inputs.value, source, TILE) if TILE.score == _DOT else key
        scored = _score(inputs, query, _term(key, key_vector, TILE), query_vector, edge, TILE)
        weight = _weight(scored[0], top, share)
        weighted_grad = weight * _grad_weight(inputs, grads, grad_out, value, edge)
        mean += weighted_grad
        grad_query += weighted_grad[:, :, None] * scored[1]
        per_mean += weight[:, :, None] * scored[1]
        offset += stride
    mean = merge(mean, TILE)
    grad_query = merge(grad_query - mean[:, :, None] * per_mean, TILE)

    store_scalars(grads.means, own, mean)
    if TILE.score == _GAT:
        heads = load_heads(inputs.query, (own[0], own[1], own[2], own[3] & used[3]), TILE)
        _store_vector_grad(grads, 0, task, own[2], grad_query * heads, TILE)
        grad_query = grad_query * query_vector
    if grads.query is None:
        store_heads(grads.value, own, grad_query, TILE)
    else:
        store_heads(grads.query, own, grad_query, TILE)


@triton.jit
def differentiate_sources(
    program: tl.tensor,
    task: tl.tensor,
    rows: Rows,
    inputs: Inputs,
    grads: Gradients,
    TILE: tl.constexpr,
) -> None:
    """The gradients of the keys, the values and whatever belongs to an edge."""
    own, first, end = assign(program, rows, TILE)
    used = where_used(own, first, end, TILE)
    stride: tl.constexpr = TILE.lanes if TILE.hub else 1
    query_vector = _vector(inputs, 0, own, TILE)
    key_vector = _vector(inputs, 1, own, TILE)
    key = load_heads(inputs.key, used, TILE)
    value = load_heads(inputs.value, used, TILE) if TILE.score == _DOT else key
    key = _term(key, key_vector, TILE)

    grad_key = tl.zeros_like(key)
    grad_value = tl.zeros_like(value)
    grad_vector = tl.zeros_like(value)
    longest = tl.max(end - first)
    offset = 0
    while offset < longest:
        target, edge = step(rows, own, first + offset, end, TILE)
        grad_out = load_heads(grads.out, target, TILE)
        if TILE.score == _GAT:
            query = load_scalars(grads.statistics, target, _QUERY_TERM)[:, :, None]
        else:
            query = load_heads(inputs.query, target, TILE)
        top = load_scalars(grads.statistics, target, _TOP)
        share = load_scalars(grads.statistics, target, _SHARE)
        mean = load_scalars(grads.means, target)
        scored = _score(inputs, query, key, query_vector, edge, TILE)
        weight = _weight(scored[0], top, share)
        grad_score = weight * (_grad_weight(inputs, grads, grad_out, value, edge) - mean)
        edge_grad_key = grad_score[:, :, None] * scored[2]
        grad_key += edge_grad_key
        grad_value += _dropout(inputs, weight, edge)[:, :, None] * grad_out
        if TILE.score == _GAT_V2:
            grad_vector += grad_score[:, :, None] * scored[3]
        if grads.bias is not None:  # GAT's lies inside the rectifier, as the key's term does
            grad_bias = tl.sum(edge_grad_key, 2) if TILE.score == _GAT else grad_score
            store_scalars(grads.bias, edge, grad_bias)
        if grads.features is not None:
            store_heads(grads.features, edge, edge_grad_key, TILE)
        offset += stride

    if TILE.score == _DOT:
        store_heads(grads.key, own, merge(grad_key, TILE), TILE)
        store_heads(grads.value, own, merge(grad_value, TILE), TILE)
    else:  # the keys are the values
        if TILE.score == _GAT:
            _store_vector_grad(grads, 1, task, own[2], grad_key * value, TILE)
            grad_key = grad_key * key_vector
        else:
            _store_vector_grad(grads, 0, task, own[2], grad_vector, TILE)
        grad_value = merge(grad_value + grad_key, TILE)
        if grads.query is None:
            grad_value += load_heads(grads.value, own, TILE)
        store_heads(grads.value, own, grad_value, TILE)


@triton.jit
def run(
    rows: Rows,
    inputs: Inputs,
    outputs: tl.tuple,
    hub_tasks: tl.tensor,
    PASS: tl.constexpr,
    TILE: tl.constexpr,
    HUB_TILE: tl.constexpr,
) -> None:
    """One of the three passes. A task is a hub or a tile of other nodes, in one sample."""
    program = tl.program_id(0)
    hub_programs = hub_tasks * TILE.heads
    if program < hub_programs:
        if HUB_TILE is not None:
            PASS(program, program // TILE.heads, rows, inputs, outputs, HUB_TILE)
    else:
        program -= hub_programs
        task = hub_tasks + program // ((TILE.heads + TILE.group - 1) // TILE.group)
        PASS(program, task, rows, inputs, outputs, TILE)
