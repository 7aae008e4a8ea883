"""Graphs, prepared once for the kernels that walk them."""

from meshgraph.ops.pattern.attention_pattern import (
    AttentionPattern,
    check_edge_index,
    check_edge_range,
    find_pattern,
    own_edges,
    trusted_version,
)

__all__ = [
    "AttentionPattern",
    "check_edge_index",
    "check_edge_range",
    "find_pattern",
    "own_edges",
    "trusted_version",
]
