"""Dropout masks for attention weights."""

from meshgraph.ops.dropout.front import keep_mask

__all__ = ["keep_mask"]
