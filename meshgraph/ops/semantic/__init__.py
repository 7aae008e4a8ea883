"""The semantic graph convolution."""

from meshgraph.ops.semantic.front import semantic_conv

__all__ = ["semantic_conv"]
