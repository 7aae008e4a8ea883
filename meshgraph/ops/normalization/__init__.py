"""Batch normalisation fused with PReLU."""

from meshgraph.ops.normalization.front import BACKENDS, norm_prelu
from meshgraph.ops.normalization.gradient import NormPReLUInputs

__all__ = ["BACKENDS", "NormPReLUInputs", "norm_prelu"]
