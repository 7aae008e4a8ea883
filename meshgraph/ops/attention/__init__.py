"""Attention along the edges of a graph."""

from meshgraph.ops.attention.front import Attention, attend, sparse_attention

__all__ = ["Attention", "attend", "sparse_attention"]
