"""The backward pass along edge lists, which recomputes the scores.

It runs over targets and then over sources, so that no two programs add to one row and nothing
needs atomics.
"""

import triton
import triton.language as tl

from meshgraph.ops.attention.triton_lanes import (
    Rows,
    assign,
    load_heads,
    merge,
    step,
    store_heads,
    with_edges,
)
from meshgraph.ops.attention.triton_records import (
    NORMALIZER,
    QUERY_TERM,
    TOP,
    GradientViews,
    InputViews,
)
from meshgraph.ops.attention.triton_scores import (
    DOT,
    GAT,
    GAT_V2,
    KEY_VECTOR,
    QUERY_VECTOR,
    load_vector,
    score_edges,
    score_term,
    softmax_weight,
)
from meshgraph.ops.runtime.gpu.access import Place, dropout, load_scalars, store_scalars


@triton.jit
def _grad_weight(
    inputs: InputViews, grads: GradientViews, grad_out: tl.tensor, value: tl.tensor, edge: Place
) -> tl.tensor:
    """The gradient of an edge's weight before dropout."""
    grad = dropout(inputs, tl.sum(grad_out * value, 2), edge)
    if grads.weights is not None:
        grad += load_scalars(grads.weights, edge)
    return tl.where(edge.mask, grad, 0.0)


@triton.jit
def _store_vector_grad(
    grads: GradientViews,
    ROW: tl.constexpr,
    task: tl.tensor,
    head: tl.tensor,
    by_lane: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Writes this task's part of a learned vector's gradient."""
    at = Place(task, tl.full((1, 1), ROW, tl.int32), head, head < TILE.heads)
    store_heads(grads.vectors, at, tl.sum(by_lane, 0, keep_dims=True), TILE)


@triton.jit
def differentiate_targets(
    program: tl.tensor,
    task: tl.tensor,
    rows: Rows,
    inputs: InputViews,
    grads: GradientViews,
    TILE: tl.constexpr,
) -> None:
    """The queries' gradients, and the means that the pass over sources needs."""
    own, first, end = assign(program, rows, TILE)
    own_with_edges = with_edges(own, first, end, TILE)
    stride: tl.constexpr = TILE.lanes if TILE.hub else 1
    query_vector = load_vector(inputs, QUERY_VECTOR, own, TILE)
    key_vector = load_vector(inputs, KEY_VECTOR, own, TILE)
    query_term = score_term(load_heads(inputs.query, own_with_edges, TILE), query_vector, TILE)
    grad_out = load_heads(grads.out, own_with_edges, TILE)
    max_score = load_scalars(grads.statistics, own_with_edges, TOP)
    normalizer = load_scalars(grads.statistics, own_with_edges, NORMALIZER)

    # A score's gradient is weight * (grad_weight - mean). The mean is known only after the last
    # edge, so its coefficient is accumulated separately, and the product is subtracted at the end.
    mean = tl.zeros((TILE.lanes, TILE.group), tl.float32)
    grad_query = tl.zeros_like(query_term)
    mean_coefficient = tl.zeros_like(query_term)
    max_degree = tl.max(end - first)
    offset = 0
    while offset < max_degree:
        source, edge = step(rows, own, first + offset, end, TILE)
        key = load_heads(inputs.key, source, TILE)
        value = load_heads(inputs.value, source, TILE) if TILE.kind == DOT else key
        key_term = score_term(key, key_vector, TILE)
        scored = score_edges(inputs, query_term, key_term, query_vector, edge, TILE)
        weight = softmax_weight(scored.score, max_score, normalizer)

        weighted_grad = weight * _grad_weight(inputs, grads, grad_out, value, edge)
        mean += weighted_grad
        grad_query += weighted_grad[:, :, None] * scored.by_query
        mean_coefficient += weight[:, :, None] * scored.by_query
        offset += stride
    mean = merge(mean, TILE)
    grad_query = merge(grad_query - mean[:, :, None] * mean_coefficient, TILE)

    store_scalars(grads.means, own, mean)
    if TILE.kind == GAT:  # so far it is the gradient of the query's term
        once_per_node = Place(own.sample, own.row, own.head, own.mask & own_with_edges.mask)
        query = load_heads(inputs.query, once_per_node, TILE)
        _store_vector_grad(grads, QUERY_VECTOR, task, own.head, grad_query * query, TILE)
        grad_query = grad_query * query_vector
    if grads.query is None:  # the query is the value
        store_heads(grads.value, own, grad_query, TILE)
    else:
        store_heads(grads.query, own, grad_query, TILE)


@triton.jit
def differentiate_sources(
    program: tl.tensor,
    task: tl.tensor,
    rows: Rows,
    inputs: InputViews,
    grads: GradientViews,
    TILE: tl.constexpr,
) -> None:
    """The gradients of the keys, the values and whatever belongs to an edge."""
    own, first, end = assign(program, rows, TILE)
    own_with_edges = with_edges(own, first, end, TILE)
    stride: tl.constexpr = TILE.lanes if TILE.hub else 1
    query_vector = load_vector(inputs, QUERY_VECTOR, own, TILE)
    key_vector = load_vector(inputs, KEY_VECTOR, own, TILE)
    key = load_heads(inputs.key, own_with_edges, TILE)
    value = load_heads(inputs.value, own_with_edges, TILE) if TILE.kind == DOT else key
    key_term = score_term(key, key_vector, TILE)

    grad_key = tl.zeros_like(key_term)
    grad_value = tl.zeros_like(value)
    grad_vector = tl.zeros_like(value)
    max_degree = tl.max(end - first)
    offset = 0
    while offset < max_degree:
        target, edge = step(rows, own, first + offset, end, TILE)
        grad_out = load_heads(grads.out, target, TILE)
        if TILE.kind == GAT:
            query_term = load_scalars(grads.statistics, target, QUERY_TERM)[:, :, None]
        else:
            query_term = load_heads(inputs.query, target, TILE)
        max_score = load_scalars(grads.statistics, target, TOP)
        normalizer = load_scalars(grads.statistics, target, NORMALIZER)
        mean = load_scalars(grads.means, target)
        scored = score_edges(inputs, query_term, key_term, query_vector, edge, TILE)
        weight = softmax_weight(scored.score, max_score, normalizer)

        grad_score = weight * (_grad_weight(inputs, grads, grad_out, value, edge) - mean)
        edge_grad_key = grad_score[:, :, None] * scored.by_key
        grad_key += edge_grad_key
        grad_value += dropout(inputs, weight, edge)[:, :, None] * grad_out
        if TILE.kind == GAT_V2:
            grad_vector += grad_score[:, :, None] * scored.by_vector
        if grads.bias is not None:  # GAT's bias is inside the leaky ReLU, like the key's term
            grad_bias = tl.sum(edge_grad_key, 2) if TILE.kind == GAT else grad_score
            store_scalars(grads.bias, edge, grad_bias)
        if grads.edge_features is not None:
            store_heads(grads.edge_features, edge, edge_grad_key, TILE)
        offset += stride

    if TILE.kind == DOT:
        store_heads(grads.key, own, merge(grad_key, TILE), TILE)
        store_heads(grads.value, own, merge(grad_value, TILE), TILE)
    else:  # the keys are the values
        if TILE.kind == GAT:
            _store_vector_grad(grads, KEY_VECTOR, task, own.head, grad_key * value, TILE)
            grad_key = grad_key * key_vector
        else:
            _store_vector_grad(grads, QUERY_VECTOR, task, own.head, grad_vector, TILE)
        grad_value = merge(grad_value + grad_key, TILE)
        if grads.query is None:  # the pass over targets left the query's gradient here
            grad_value += load_heads(grads.value, own, TILE)
        store_heads(grads.value, own, grad_value, TILE)
