"""Batch normalisation with its rectifier."""

from meshgraph.ops.normalization.front import norm_prelu

__all__ = ["norm_prelu"]
