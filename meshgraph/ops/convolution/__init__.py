"""Chains of thin convolutions as one kernel, for inference."""

from meshgraph.ops.convolution.front import (
    BatchNorm,
    Convolution,
    convolution_chain,
    has_kernel,
    serves,
)

__all__ = ["BatchNorm", "Convolution", "convolution_chain", "has_kernel", "serves"]
