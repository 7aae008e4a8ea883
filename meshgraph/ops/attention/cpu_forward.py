"""The forward kernel of sparse attention on the CPU.

As in the formulas, ``i`` is a target and ``j`` a source. ``b`` is the sample, and ``h`` the first
head of a group. An optional tensor that was not given tests as false, as in ``if bias:``.

``vectors[0, row, h]`` is a learned vector: row 0 is GAT's query vector or GATv2's only one, and
row 1 is GAT's key vector. ``ahead`` is the prefetch distance in edges, or 0 for no prefetching.
"""

from __future__ import annotations

from meshgraph.ops.attention.cpu_scores import (
    EDGES_PER_NODE,
    Edges,
    Index,
    Kind,
    Mask,
    Nodes,
    Vectors,
    gatv2_sums,
    leaky_relu,
)
from meshgraph.ops.attention.scores import DOT, GAT, GAT_V2
from meshgraph.ops.runtime.cpu.array import block_shape, full, prefetch, reblock
from meshgraph.ops.runtime.cpu.vector import exp, row_sums, weigh, where_above

EXP_RUN = 32
"""How many scores are exponentiated at once, whatever edge or head they belong to."""


def attend_tile(
    task: int,
    thread: int,
    query: Nodes,
    key: Nodes,
    value: Nodes,
    bias: Edges,
    keep: Mask,
    vectors: Vectors,
    edge_features: Nodes,
    out: Nodes,
    weights: Edges,
    scores: Edges,
    lowest: float,
    ptr: Index,
    source: Index,
    edge: Index,
    tiles: Index,
    num_tiles: int,
    ahead: int,
    heads: int,
    factor: float,
    keep_scale: float,
    kind: Kind,
) -> None:
    """Fills ``out``, and ``weights`` if it is given, for one tile of targets in one sample.

    Args:
        scores: Scratch space, ``[threads, edges of a tile + EXP_RUN, H]``.
        lowest: The lowest finite number. The maximum score starts there, so that a row of -inf
            gives zeros and not NaN.
    """
    b, tile = divmod(task, num_tiles)
    first_node = tiles[tile]
    end_node = tiles[tile + 1]
    first_slot = ptr[first_node]
    last_slot_of_graph = ptr[tiles[num_tiles]] - 1
    group = block_shape(query)[0]

    # Score each edge, and subtract its target's highest score.
    for i in range(first_node, end_node):
        begin, end = ptr[i], ptr[i + 1]
        for h in range(0, heads, group):
            if ahead:
                prefetch(query, (b, i + ahead // EDGES_PER_NODE, h))
            query_i = query[b, i, h]
            query_term = full(scores, 0)
            if kind == DOT:
                multiplier = query_i
            elif kind == GAT:
                query_term = row_sums(query_i * vectors[0, 0, h])
                multiplier = vectors[0, 1, h]
            else:
                multiplier = vectors[0, 0, h]

            max_score = full(scores, lowest)
            for slot in range(begin, end):
                if ahead:
                    prefetch(key, (b, source[min(slot + ahead, last_slot_of_graph)], h))
                operand = key[b, source[slot], h]
                if kind == GAT_V2:
                    sums = gatv2_sums(query_i, operand, edge_features, (b, edge[slot], h))
                    operand = leaky_relu(sums, factor)
                score = row_sums(multiplier * operand)
                if kind == DOT:
                    score *= factor
                if bias:
                    score += bias[b, edge[slot], h]
                if kind == GAT:
                    score = leaky_relu(score + query_term, factor)
                scores[thread, slot - first_slot, h] = score
                max_score = where_above(score, max_score, score, max_score)
            for row in range(begin - first_slot, end - first_slot):
                scores[thread, row, h] -= max_score

    # Exponentiate the whole tile in full registers.
    runs = reblock(scores, 1, EXP_RUN)
    for offset in range(0, (ptr[end_node] - first_slot) * heads, EXP_RUN):
        runs[thread, 0, offset] = exp(runs[thread, 0, offset])

    # Sum the weighted values, and divide by the sum of the weights.
    for i in range(first_node, end_node):
        begin, end = ptr[i], ptr[i + 1]
        for h in range(0, heads, group):
            if ahead:
                prefetch(out, (b, i + ahead // EDGES_PER_NODE, h))
            weight_sum = full(scores, 0)
            value_sum = full(out, 0)
            for slot in range(begin, end):
                if ahead:
                    prefetch(value, (b, source[min(slot + ahead, last_slot_of_graph)], h))
                weight = scores[thread, slot - first_slot, h]
                weight_sum += weight
                if keep:
                    weight *= keep[b, edge[slot], h] * keep_scale
                value_sum += weigh(weight, value[b, source[slot], h])

            # 1 / max(weight_sum, 1). The highest score adds exp(0) = 1, so the clamp only keeps
            # a target with no finite score from dividing by zero.
            normalizer = 1 / where_above(1, weight_sum, 1, weight_sum)
            out[b, i, h] = weigh(normalizer, value_sum)
            if weights:
                for slot in range(begin, end):
                    weights[b, edge[slot], h] = scores[thread, slot - first_slot, h] * normalizer
