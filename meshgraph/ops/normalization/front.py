"""Batch normalisation and PReLU as one op. PyTorch's PReLU alone has a slower backward pass."""

from torch import Tensor

from meshgraph.ops.normalization import plain
from meshgraph.ops.normalization.gradient import NormPReLUInputs, fused_norm_prelu
from meshgraph.ops.runtime.backends import choose_backend

BACKENDS = ("torch", "cpu")


def norm_prelu(inputs: NormPReLUInputs, backend: str = "auto") -> Tensor:
    """``prelu((x - mean) / sqrt(variance + eps) * weight + bias, slope)``, shaped like ``x``.

    The caller checks that the tensors have the shapes that their record states, one device and one
    dtype, float32 or float64. The op is for eager mode: a compiler fuses the plain form by itself.
    """
    if choose_backend(backend, BACKENDS, inputs.x) == "torch":
        return plain.norm_prelu(*inputs)
    return fused_norm_prelu(inputs)
