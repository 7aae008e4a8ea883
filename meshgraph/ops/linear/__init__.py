"""Dense projections."""

from meshgraph.ops.linear.front import linear

__all__ = ["linear"]
