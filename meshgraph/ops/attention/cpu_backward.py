"""The two backward kernels of sparse attention on the CPU, in the notation of ``cpu_forward``.

A learned vector's gradient is a sum over all nodes. Each task adds its part to its own row of
``vector_parts`` ``[tasks, H, C]``.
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
    leaky_relu_derivative,
)
from meshgraph.ops.attention.scores import DOT, GAT
from meshgraph.ops.runtime.cpu.array import block_shape, full, prefetch
from meshgraph.ops.runtime.cpu.vector import row_sums, weigh, where_above


def differentiate_targets(
    task: int,
    thread: int,
    query: Nodes,
    key: Nodes,
    value: Nodes,
    bias: Edges,
    keep: Mask,
    vectors: Vectors,
    edge_features: Nodes,
    weights: Edges,
    grad_out: Nodes,
    grad_weights: Edges,
    grad_query: Nodes,
    grad_scores: Edges,
    grad_edge_features: Nodes,
    vector_parts: Vectors,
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
    """The gradients of the scores, the queries, the edge features and the first vector.

    For GAT, ``grad_scores`` is taken inside the leaky ReLU, where the bias is added.
    """
    b, tile = divmod(task, num_tiles)
    last_slot_of_graph = ptr[tiles[num_tiles]] - 1
    group = block_shape(query)[0]

    for i in range(tiles[tile], tiles[tile + 1]):
        begin, end = ptr[i], ptr[i + 1]
        for h in range(0, heads, group):
            if ahead:
                prefetch(grad_out, (b, i + ahead // EDGES_PER_NODE, h))
                prefetch(grad_query, (b, i + ahead // EDGES_PER_NODE, h))

            # The weights' gradients, kept in grad_scores for now, and their weighted mean.
            grad_out_i = grad_out[b, i, h]
            mean_grad_weight = full(weights, 0)
            for slot in range(begin, end):
                if ahead:
                    prefetch_slot = min(slot + ahead, last_slot_of_graph)
                    prefetch(weights, (b, edge[prefetch_slot], h))
                    prefetch(grad_scores, (b, edge[prefetch_slot], h))
                    prefetch(value, (b, source[prefetch_slot], h))
                    if kind == DOT:
                        prefetch(key, (b, source[prefetch_slot], h))
                at = (b, edge[slot], h)
                grad_weight = row_sums(grad_out_i * value[b, source[slot], h])
                if keep:
                    grad_weight *= keep[at] * keep_scale
                if grad_weights:
                    grad_weight += grad_weights[at]
                grad_scores[at] = grad_weight
                mean_grad_weight += weights[at] * grad_weight

            # Back through the softmax, and then through the score.
            query_i = query[b, i, h]
            query_sum = full(query, 0)  # the query's gradient, before its last factor
            grad_query_term = full(weights, 0)
            grad_vector = full(query, 0)
            query_term = row_sums(query_i * vectors[0, 0, h]) if kind == GAT else full(weights, 0)
            for slot in range(begin, end):
                at = (b, edge[slot], h)
                key_j = key[b, source[slot], h]
                grad_score = weights[at] * (grad_scores[at] - mean_grad_weight)
                if kind == DOT:
                    query_sum += weigh(grad_score, key_j)
                elif kind == GAT:
                    score = row_sums(vectors[0, 1, h] * key_j)
                    if bias:
                        score += bias[at]
                    score += query_term
                    grad_score = where_above(score, 0, grad_score, grad_score * factor)
                    grad_query_term += grad_score
                else:
                    sums = gatv2_sums(query_i, key_j, edge_features, at)
                    grad_through_relu = weigh(grad_score, leaky_relu_derivative(sums, factor))
                    query_sum += grad_through_relu
                    grad_vector += grad_through_relu * sums
                    if edge_features:
                        grad_edge_features[at] = grad_through_relu * vectors[0, 0, h]
                grad_scores[at] = grad_score

            if kind == DOT:
                grad_query[b, i, h] = query_sum * factor
            elif kind == GAT:
                grad_query[b, i, h] = weigh(grad_query_term, vectors[0, 0, h])
                vector_parts[0, task, h] += weigh(grad_query_term, query_i)
            else:
                grad_query[b, i, h] = query_sum * vectors[0, 0, h]
                vector_parts[0, task, h] += grad_vector


def differentiate_sources(
    task: int,
    thread: int,
    query: Nodes,
    key: Nodes,
    keep: Mask,
    vectors: Vectors,
    edge_features: Nodes,
    weights: Edges,
    grad_out: Nodes,
    grad_scores: Edges,
    grad_key: Nodes,
    grad_value: Nodes,
    vector_parts: Vectors,
    query_is_value: int,
    ptr: Index,
    target: Index,
    edge: Index,
    tiles: Index,
    num_tiles: int,
    ahead: int,
    heads: int,
    factor: float,
    keep_scale: float,
    kind: Kind,
) -> None:
    """The gradients of the keys, the values and GAT's second vector, from ``grad_scores``."""
    b, tile = divmod(task, num_tiles)
    last_slot_of_graph = ptr[tiles[num_tiles]] - 1
    group = block_shape(query)[0]

    for j in range(tiles[tile], tiles[tile + 1]):
        begin, end = ptr[j], ptr[j + 1]
        for h in range(0, heads, group):
            if ahead:
                prefetch(grad_value, (b, j + ahead // EDGES_PER_NODE, h))
                if kind == DOT:
                    prefetch(grad_key, (b, j + ahead // EDGES_PER_NODE, h))

            # The key's gradient, through the scores.
            key_j = key[b, j, h]
            key_sum = full(query, 0)  # the key's gradient, before its last factor
            grad_key_term = full(weights, 0)
            for slot in range(begin, end):
                if ahead:
                    prefetch_slot = min(slot + ahead, last_slot_of_graph)
                    prefetch(grad_scores, (b, edge[prefetch_slot], h))
                    if kind != GAT:
                        prefetch(query, (b, target[prefetch_slot], h))
                at = (b, edge[slot], h)
                if kind == DOT:
                    key_sum += weigh(grad_scores[at], query[b, target[slot], h])
                elif kind == GAT:
                    grad_key_term += grad_scores[at]
                else:
                    sums = gatv2_sums(query[b, target[slot], h], key_j, edge_features, at)
                    key_sum += weigh(grad_scores[at], leaky_relu_derivative(sums, factor))

            # In GAT and GATv2 the key is the value, so its gradient is added to the value's.
            if kind == DOT:
                grad_key[b, j, h] = key_sum * factor
                grad_value_j = full(query, 0)
            elif kind == GAT:
                grad_value_j = weigh(grad_key_term, vectors[0, 1, h])
                vector_parts[0, task, h] += weigh(grad_key_term, key_j)
            else:
                grad_value_j = key_sum * vectors[0, 0, h]
            if kind != DOT and query_is_value:
                grad_value_j += grad_value[b, j, h]  # the query's, from the pass over targets

            # The value's gradient, through the weighted sum.
            for slot in range(begin, end):
                if ahead:
                    prefetch_slot = min(slot + ahead, last_slot_of_graph)
                    prefetch(weights, (b, edge[prefetch_slot], h))
                    prefetch(grad_out, (b, target[prefetch_slot], h))
                weight = weights[b, edge[slot], h]
                if keep:
                    weight *= keep[b, edge[slot], h] * keep_scale
                grad_value_j += weigh(weight, grad_out[b, target[slot], h])
            grad_value[b, j, h] = grad_value_j
