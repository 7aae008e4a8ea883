"""A short chain of convolutions as one op, for inference on the CPU.

MobileNet's blocks and Tucker's factors do little arithmetic on each value, so layer by layer their
time goes into memory and calls. A chain works through bands of rows that stay in the cache.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.modes import autocast_dtype, is_eager, needs_grad, needs_plain_ops

MAX_DILATION = 16


class Convolution(NamedTuple):
    """A 1x1 or 3x3 convolution, then batch normalisation, then a clamp.

    A 3x3 one is padded with as many zeros as its dilation, and has a stride of 1 or 2.
    """

    weight: Tensor
    bias: Tensor | None = None
    mean: Tensor | None = None
    variance: Tensor | None = None
    gain: Tensor | None = None
    offset: Tensor | None = None
    eps: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    stride: int = 1
    dilation: int = 1
    depthwise: bool = False


def serves(x: Tensor) -> bool:
    """Whether ``x`` is a plain float32 ``[B, C, H, W]`` on the CPU that nothing is tracking."""
    return (
        is_eager()
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype == torch.float32
        and x.dim() == 4
        and x.is_contiguous()
        and x.numel() > 0
        and not (needs_grad([x]) or needs_plain_ops() or autocast_dtype(x))
    )


def _fits(step: Convolution, channels: int) -> bool:
    outputs, inputs, *kernel = step.weight.shape
    if kernel == [1, 1]:
        shaped = inputs == channels and step.stride == 1 and not step.depthwise
    else:
        shaped = kernel == [3, 3] and step.stride in (1, 2) and 0 < step.dilation <= MAX_DILATION
        shaped &= (inputs, outputs) == (1, channels) if step.depthwise else inputs == channels
    for tensor in step[:6]:
        if tensor is not None and not (
            tensor.is_cpu
            and tensor.dtype is torch.float32
            and tensor.is_contiguous()
            and (tensor is step.weight or tensor.numel() == outputs)
        ):
            return False
    return shaped and outputs > 0 and not needs_grad(step[:6])


def convolution_chain(
    x: Tensor, steps: Sequence[Convolution], plus: Tensor | None = None
) -> Tensor | None:
    """``steps`` applied to an ``x`` that the kernel :func:`serves`, with ``plus`` added at the end;
    or ``None`` if it cannot take those.
    """
    batch, channels, height, width = x.shape
    for step in steps:
        if not _fits(step, channels):
            return None
        channels, stride = step.weight.shape[0], step.stride
        height, width = -(-height // stride), -(-width // stride)
    if steps[-1].depthwise or not (
        plus is None or (plus.shape == (batch, channels, height, width) and serves(plus))
    ):
        return None
    return load_kernels("cpu", "convolution").run_chain(x, steps, plus)
