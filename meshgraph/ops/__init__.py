"""Fused operations on tensors. They know graphs, and nothing of bodies."""

from meshgraph.ops.attention import Attention, sparse_attention
from meshgraph.ops.deformable import deformable_attention
from meshgraph.ops.pattern import AttentionPattern

__all__ = ["Attention", "AttentionPattern", "deformable_attention", "sparse_attention"]
