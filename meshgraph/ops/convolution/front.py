"""A short chain of convolutions as one op, for inference on the CPU.

MobileNet's blocks and Tucker's factors do little arithmetic on each value, so layer by layer their
time goes into memory and calls. A chain works through bands of rows that stay in the cache.

The op has no gradient and no plain twin. Where it declines a call, the caller runs its own layers.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.runtime.backends import choose_backend, load_kernels
from meshgraph.ops.runtime.custom_op import PLAIN_TENSOR_TYPES
from meshgraph.ops.runtime.modes import autocast_dtype, is_eager

MAX_DILATION = 16
_BACKENDS = ("cpu", "torch")


class BatchNorm(NamedTuple):
    """Batch normalisation by fixed statistics. Each tensor is ``[channels]``."""

    mean: Tensor
    variance: Tensor
    weight: Tensor
    bias: Tensor
    eps: float


class Convolution(NamedTuple):
    """A 1x1 or 3x3 convolution, then batch normalisation, then a clamp from ``low`` to ``high``.

    A 3x3 one is padded with as many zeros as its dilation, and has a stride of 1 or 2.
    """

    weight: Tensor
    bias: Tensor | None = None
    stride: int = 1
    dilation: int = 1
    depthwise: bool = False
    norm: BatchNorm | None = None
    low: float = -math.inf
    high: float = math.inf


def has_kernel(x: Tensor) -> bool:
    """Whether the kernel can run on the device of ``x``, with nothing tracing the call."""
    return is_eager() and choose_backend("auto", _BACKENDS, x) == "cpu"


def serves(x: Tensor) -> bool:
    """Whether the kernel can take ``x``: a contiguous float32 ``[B, C, H, W]`` without gradient."""
    return (
        has_kernel(x)
        and _is_readable(x)
        and x.dim() == 4
        and x.numel() > 0
        and autocast_dtype(x) is None
    )


def convolution_chain(
    x: Tensor, steps: Sequence[Convolution], residual: Tensor | None = None
) -> Tensor | None:
    """Applies ``steps`` to ``x`` in turn, and adds ``residual`` to the result.

    Args:
        x: An input that the kernel :func:`serves`.

    Returns:
        ``None`` if the kernel cannot take these steps or this residual.
    """
    batch, channels, height, width = x.shape
    for step in steps:
        if not (_has_supported_shape(step, channels) and _has_readable_tensors(step)):
            return None
        channels = step.weight.shape[0]
        height = math.ceil(height / step.stride)
        width = math.ceil(width / step.stride)

    if steps[-1].depthwise:  # only a dense step can write to the output
        return None
    output_shape = (batch, channels, height, width)
    if residual is not None and not (residual.shape == output_shape and _is_readable(residual)):
        return None
    return load_kernels("cpu", "convolution").run_chain(x, steps, residual)


def _is_readable(tensor: Tensor) -> bool:
    """Whether the kernel may read the tensor's memory directly, unseen by autograd."""
    return (
        type(tensor) in PLAIN_TENSOR_TYPES
        and tensor.is_cpu
        and tensor.dtype is torch.float32
        and tensor.is_contiguous()
        and not (tensor.requires_grad and torch.is_grad_enabled())
    )


def _has_supported_shape(step: Convolution, channels: int) -> bool:
    """Whether the kernel has code for ``step`` on an input with that many channels."""
    out_channels, in_channels, *kernel_size = step.weight.shape
    if out_channels == 0:
        return False
    if kernel_size == [1, 1]:
        return in_channels == channels and step.stride == 1 and not step.depthwise
    if kernel_size != [3, 3] or step.stride not in (1, 2) or not 0 < step.dilation <= MAX_DILATION:
        return False
    if step.depthwise:
        return in_channels == 1 and out_channels == channels
    return in_channels == channels


def _has_readable_tensors(step: Convolution) -> bool:
    per_channel = [] if step.bias is None else [step.bias]
    if step.norm is not None:
        per_channel += [step.norm.mean, step.norm.variance, step.norm.weight, step.norm.bias]

    out_channels = step.weight.shape[0]
    for tensor in per_channel:
        if not _is_readable(tensor) or tensor.numel() != out_channels:
            return False
    return _is_readable(step.weight)
