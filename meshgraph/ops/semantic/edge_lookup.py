"""Finds edges in a fixed graph, for layers that have a weight for each edge."""

import weakref

import torch
from torch import Tensor

from meshgraph.ops.pattern import AttentionPattern, check_edge_range, find_pattern, own_edges
from meshgraph.ops.runtime.modes import is_untraced
from meshgraph.ops.runtime.positional_op import CustomOp


def _positions(edge_index: Tensor, known: Tensor, num_nodes: int, total_nodes: int) -> Tensor:
    check_edge_range(edge_index, total_nodes, total_nodes)
    (source_copy, target_copy), (source, target) = (
        edge_index // num_nodes,
        edge_index.long() % num_nodes,
    )
    keys, wanted = known[1] * num_nodes + known[0], target * num_nodes + source
    positions = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    unknown = (keys[positions] != wanted) | (source_copy != target_copy)
    if not unknown.is_meta and unknown.any():
        first, second = edge_index[:, unknown][:, 0].tolist()
        raise ValueError(
            f"unknown edge {first} -> {second}: the layer has weights only for the edges of the "
            f"{num_nodes}-node graph that it was built with"
        )
    return positions


edge_positions = CustomOp(
    "edge_positions",
    _positions,
    lambda edges, *_: edges.new_empty(edges.shape[1], dtype=torch.int64),
)
"""``(edge_index, known, num_nodes, total_nodes) -> [E]``: each edge's column in ``known``.

``known`` is sorted by target and then source, and ``edge_index`` runs over copies of that graph.
"""

_verdicts: weakref.WeakKeyDictionary[
    AttentionPattern, weakref.WeakKeyDictionary[AttentionPattern, bool]
] = weakref.WeakKeyDictionary()


def is_whole_copies(edge_index: Tensor, known: Tensor, num_nodes: int, total_nodes: int) -> bool:
    """Whether each copy has every edge of ``known`` exactly once, self-loops aside.

    A compiler cannot branch on that, so under one the answer is no.
    """
    if not is_untraced() or edge_index.is_meta:
        return False
    given, graph = (
        find_pattern(edge_index, total_nodes, total_nodes),
        find_pattern(known, num_nodes, num_nodes),
    )
    verdicts = _verdicts.setdefault(given, weakref.WeakKeyDictionary())
    if graph not in verdicts:
        edges = own_edges(given)
        edges = edges[:, edges[0] != edges[1]]
        slots = (
            _positions(edges, known, num_nodes, total_nodes)
            + edges[1] // num_nodes * graph.num_edges
        )
        expected = (graph.num_edges - num_nodes) * (total_nodes // num_nodes)
        verdicts[graph] = len(slots) == expected == len(slots.unique())
    return verdicts[graph]
