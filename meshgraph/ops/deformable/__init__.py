"""Weighted sums of bilinear samples."""

from meshgraph.ops.deformable.front import deformable_attention

__all__ = ["deformable_attention"]
