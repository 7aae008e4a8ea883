"""A whole semantic network's inference as one kernel."""

from meshgraph.ops.semantic_program.front import BUFFERS, Step

__all__ = ["BUFFERS", "Step"]
