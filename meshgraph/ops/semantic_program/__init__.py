"""A whole semantic network's inference as one kernel."""

from meshgraph.ops.semantic_program.front import MAX_NODES, SemanticProgram, suits_input
from meshgraph.ops.semantic_program.steps import Conv, Norm, Step

__all__ = ["MAX_NODES", "Conv", "Norm", "SemanticProgram", "Step", "suits_input"]
