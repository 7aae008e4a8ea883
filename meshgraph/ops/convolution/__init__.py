"""Chains of thin convolutions as one kernel, for inference."""

from meshgraph.ops.convolution.front import MAX_DILATION, Convolution, convolution_chain, serves

__all__ = ["MAX_DILATION", "Convolution", "convolution_chain", "serves"]
