"""The forward pass along edge lists, with an online softmax.

It keeps a few numbers for each target and head, and nothing for an edge.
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
    InputViews,
    ResultViews,
)
from meshgraph.ops.attention.triton_scores import (
    DOT,
    GAT,
    KEY_VECTOR,
    QUERY_VECTOR,
    load_vector,
    score_edges,
    score_term,
    softmax_weight,
)
from meshgraph.ops.runtime.gpu.access import LOWEST, dropout, store_scalars


@triton.jit
def attend(
    program: tl.tensor,
    task: tl.tensor,
    rows: Rows,
    inputs: InputViews,
    results: ResultViews,
    TILE: tl.constexpr,
) -> None:
    """Fills ``results`` for this program's targets."""
    own, first, end = assign(program, rows, TILE)
    stride: tl.constexpr = TILE.lanes if TILE.hub else 1
    query_vector = load_vector(inputs, QUERY_VECTOR, own, TILE)
    key_vector = load_vector(inputs, KEY_VECTOR, own, TILE)
    query = load_heads(inputs.query, with_edges(own, first, end, TILE), TILE)
    query_term = score_term(query, query_vector, TILE)

    # Both sums are relative to the highest score so far, and are rescaled when that rises.
    max_score = tl.full((TILE.lanes, TILE.group), LOWEST, tl.float32)
    weight_sum = tl.zeros((TILE.lanes, TILE.group), tl.float32)
    value_sum = tl.zeros((TILE.lanes, TILE.group, TILE.width), tl.float32)
    max_degree = tl.max(end - first)
    offset = 0
    while offset < max_degree:
        source, edge = step(rows, own, first + offset, end, TILE)
        key = load_heads(inputs.key, source, TILE)
        value = load_heads(inputs.value, source, TILE) if TILE.kind == DOT else key
        key_term = score_term(key, key_vector, TILE)
        score = score_edges(inputs, query_term, key_term, query_vector, edge, TILE).score

        new_max = tl.maximum(max_score, score)
        rescale = tl.exp(max_score - new_max)
        weight = tl.exp(score - new_max)
        max_score = new_max
        weight_sum = weight_sum * rescale + weight
        value_sum *= rescale[:, :, None]
        value_sum += dropout(inputs, weight, edge)[:, :, None] * value
        offset += stride

    if TILE.hub:  # rescale its lanes to their common maximum, and sum them
        hub_max = tl.broadcast_to(tl.max(max_score, 0, keep_dims=True), max_score.shape)
        rescale = tl.exp(max_score - hub_max)
        max_score = hub_max
        weight_sum = merge(weight_sum * rescale, TILE)
        value_sum = merge(value_sum * rescale[:, :, None], TILE)

    normalizer = 1 / tl.where(weight_sum == 0, 1.0, weight_sum)
    store_heads(results.out, own, value_sum * normalizer[:, :, None], TILE)
    if results.statistics is not None:
        store_scalars(results.statistics, own, max_score, TOP)
        store_scalars(results.statistics, own, normalizer, NORMALIZER)
        if TILE.kind == GAT:
            store_scalars(results.statistics, own, tl.sum(query_term, 2), QUERY_TERM)

    if results.weights is not None:  # a second walk, now that the statistics are known
        offset = 0
        while offset < max_degree:
            source, edge = step(rows, own, first + offset, end, TILE)
            key_term = score_term(load_heads(inputs.key, source, TILE), key_vector, TILE)
            score = score_edges(inputs, query_term, key_term, query_vector, edge, TILE).score
            store_scalars(results.weights, edge, softmax_weight(score, max_score, normalizer))
            offset += stride
