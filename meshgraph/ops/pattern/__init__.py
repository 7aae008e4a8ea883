"""Graphs, prepared once for the kernels that walk them."""

from meshgraph.ops.pattern.attention_pattern import AttentionPattern, own_edges
from meshgraph.ops.pattern.cache import find_pattern, trusted_version
from meshgraph.ops.pattern.checks import check_edge_index, check_edge_range

__all__ = [
    "AttentionPattern",
    "check_edge_index",
    "check_edge_range",
    "find_pattern",
    "own_edges",
    "trusted_version",
]
