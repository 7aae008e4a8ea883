"""Batch normalisation with its rectifier."""

from meshgraph.ops.normalization.front import BACKENDS, norm_prelu
from meshgraph.ops.normalization.gradient import NormPReLU

__all__ = ["BACKENDS", "NormPReLU", "norm_prelu"]
