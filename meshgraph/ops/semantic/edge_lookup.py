"""Finds edges in a fixed graph, for layers that have a weight for each edge."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from meshgraph.ops.pattern import AttentionPattern, check_edge_range, find_pattern, own_edges
from meshgraph.ops.runtime.custom_op import CustomOp
from meshgraph.ops.runtime.modes import is_untraced


class EdgeLookup(NamedTuple):
    """Edges over copies of a known graph, as in a PyG ``Batch`` of it.

    Attributes:
        edge_index: ``[2, E]``, over ``total_nodes`` nodes.
        known_edges: The known graph, sorted by target and then source, with a self-loop at each of
            its ``num_nodes`` nodes.
    """

    edge_index: Tensor
    known_edges: Tensor
    num_nodes: int
    total_nodes: int


def _find_positions(lookup: EdgeLookup) -> Tensor:
    edge_index, known_edges, num_nodes, total_nodes = lookup
    check_edge_range(edge_index, total_nodes, total_nodes)
    source_copy, target_copy = edge_index // num_nodes
    source, target = edge_index.long() % num_nodes

    known_keys = known_edges[1] * num_nodes + known_edges[0]
    keys = target * num_nodes + source
    positions = torch.searchsorted(known_keys, keys).clamp_(max=len(known_keys) - 1)

    unknown = (known_keys[positions] != keys) | (source_copy != target_copy)
    if not unknown.is_meta and unknown.any():
        bad_source, bad_target = edge_index[:, unknown][:, 0].tolist()
        raise ValueError(
            f"unknown edge {bad_source} -> {bad_target}: the layer has weights only for the edges "
            f"of the {num_nodes}-node graph that it was built with"
        )
    return positions


def _fake_positions(lookup: EdgeLookup) -> Tensor:
    return lookup.edge_index.new_empty(lookup.edge_index.shape[1], dtype=torch.int64)


edge_positions = CustomOp("edge_positions", _find_positions, _fake_positions)
"""``EdgeLookup -> [E]``: each edge's column in ``known_edges``. An unknown edge is an error."""

# Results of is_batch_of_known_graph, keyed by the given edges' pattern, then the known graph's.
_is_batch_cache: WeakKeyDictionary[AttentionPattern, WeakKeyDictionary[AttentionPattern, bool]]
_is_batch_cache = WeakKeyDictionary()


def _has_each_edge_once(lookup: EdgeLookup) -> bool:
    edges, known_edges, num_nodes, total_nodes = lookup
    edges = edges[:, edges[0] != edges[1]]
    positions = _find_positions(lookup._replace(edge_index=edges))

    edges_per_copy = known_edges.shape[1]
    copy = edges[1] // num_nodes
    distinct = (copy * edges_per_copy + positions).unique()
    num_copies = total_nodes // num_nodes
    expected = (edges_per_copy - num_nodes) * num_copies  # without the self-loops
    return len(positions) == len(distinct) == expected


def is_batch_of_known_graph(lookup: EdgeLookup) -> bool:
    """Whether each copy has every known edge exactly once, self-loops aside.

    A compiler cannot branch on that, so this is false while tracing.
    """
    edge_index, known_edges, num_nodes, total_nodes = lookup
    if not is_untraced() or edge_index.is_meta:
        return False

    given = find_pattern(edge_index, total_nodes, total_nodes)
    known = find_pattern(known_edges, num_nodes, num_nodes)
    cached = _is_batch_cache.get(given)
    if cached is None:
        cached = _is_batch_cache[given] = WeakKeyDictionary()
    if known not in cached:
        cached[known] = _has_each_edge_once(lookup._replace(edge_index=own_edges(given)))
    return cached[known]
