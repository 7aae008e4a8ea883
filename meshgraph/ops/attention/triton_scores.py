"""The three scores in Triton, with their derivatives."""

from typing import NamedTuple

import triton
import triton.language as tl

from meshgraph.ops.attention import scores
from meshgraph.ops.attention.triton_lanes import for_heads, load_heads
from meshgraph.ops.attention.triton_records import InputViews
from meshgraph.ops.runtime.gpu.access import Place, load_scalars

DOT = tl.constexpr(scores.DOT)
GAT = tl.constexpr(scores.GAT)
GAT_V2 = tl.constexpr(scores.GAT_V2)

# The rows of the learned vectors. GATv2 has only the first.
QUERY_VECTOR = tl.constexpr(scores.QUERY_VECTOR)
KEY_VECTOR = tl.constexpr(scores.KEY_VECTOR)


class Scored(NamedTuple):
    """Edges' scores ``[lanes, group]``, and derivatives. Those not used are compiled away."""

    score: tl.tensor
    by_query: tl.tensor
    """The derivative with respect to the query's :func:`score_term`."""
    by_key: tl.tensor
    """The derivative with respect to the key's :func:`score_term`."""
    by_vector: tl.tensor
    """The derivative with respect to GATv2's vector."""


@triton.jit
def load_vector(inputs: InputViews, ROW: tl.constexpr, own: Place, TILE: tl.constexpr) -> tl.tensor:
    """One of the learned vectors, in every lane. Where the score has no such vector, zeros."""
    vector = tl.zeros((TILE.lanes, TILE.group, TILE.width), tl.float32)
    if TILE.kind == GAT or (TILE.kind == GAT_V2 and ROW == QUERY_VECTOR):
        zeros = tl.zeros_like(own.row)
        every_lane = for_heads(zeros == 0, own.head, TILE)
        at = Place(tl.zeros_like(own.sample), zeros + ROW, own.head, every_lane)
        vector = load_heads(inputs.vectors, at, TILE)
    return vector


@triton.jit
def score_term(heads: tl.tensor, vector: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """What the score needs of a query or key: for GAT one number, and otherwise all of it."""
    if TILE.kind == GAT:
        heads = tl.sum(heads * vector, 2)[:, :, None]
    return heads


@triton.jit
def score_edges(
    inputs: InputViews,
    query_term: tl.tensor,
    key_term: tl.tensor,
    vector: tl.tensor,
    edge: Place,
    TILE: tl.constexpr,
) -> Scored:
    """Scores one edge in each lane. A masked one gets -inf."""
    if TILE.kind == DOT:
        score = tl.sum(query_term * key_term, 2) * inputs.factor
        if inputs.bias is not None:
            score += load_scalars(inputs.bias, edge)
        by_query = key_term * inputs.factor
        by_key = query_term * inputs.factor
        by_vector = vector
    elif TILE.kind == GAT:
        score = tl.sum(query_term + key_term, 2)
        if inputs.bias is not None:
            score += load_scalars(inputs.bias, edge)
        slope = tl.where(score > 0, 1.0, inputs.factor)
        score *= slope
        by_query = slope[:, :, None]
        by_key = by_query
        by_vector = vector
    else:
        sums = query_term + key_term
        if inputs.edge_features is not None:
            sums += load_heads(inputs.edge_features, edge, TILE)
        slope = tl.where(sums > 0, 1.0, inputs.factor)
        by_vector = sums * slope
        score = tl.sum(by_vector * vector, 2)
        by_query = slope * vector
        by_key = by_query
    return Scored(tl.where(edge.mask, score, float("-inf")), by_query, by_key, by_vector)


@triton.jit
def softmax_weight(score: tl.tensor, top: tl.tensor, normalizer: tl.tensor) -> tl.tensor:
    """An edge's weight, from its target's statistics.

    Rounding may put a recomputed score above ``top``, the maximum score, so it is clamped.
    """
    return tl.exp(tl.where(score > top, 0.0, score - top)) * normalizer
