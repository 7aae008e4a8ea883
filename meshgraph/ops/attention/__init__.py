"""Attention along the edges of a graph.

``front`` checks a call and picks a backend. ``plain`` serves it with PyTorch's own ops, and
``gradient`` with a custom op around the kernels that ``cpu`` and ``triton`` launch.
"""

from meshgraph.ops.attention.front import Attention, attend, sparse_attention
from meshgraph.ops.attention.scores import DotProductScore, GATScore, GATv2Score

__all__ = ["Attention", "DotProductScore", "GATScore", "GATv2Score", "attend", "sparse_attention"]
