"""Batch normalisation and PReLU as a custom op, with its gradient."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.normalization import plain
from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.custom_op import CustomOp
from meshgraph.ops.runtime.gradients import differentiable_gradients
from meshgraph.ops.runtime.memory import allocate


class NormPReLUInputs(NamedTuple):
    """The inputs of ``norm_prelu``.

    Attributes:
        x: ``[..., C]``.
        mean: ``[C]``, as are ``variance``, ``weight`` and ``bias``.
        slope: ``[1]``, PReLU's slope below zero.
        own_statistics: Whether the mean and variance are those of ``x``, as in training. The
            gradient of ``x`` then includes the terms through them.
    """

    x: Tensor
    mean: Tensor
    variance: Tensor
    weight: Tensor
    bias: Tensor
    slope: Tensor
    eps: float
    own_statistics: bool


class _Gradients(NamedTuple):
    x: Tensor
    weight: Tensor
    bias: Tensor
    slope: Tensor


def _forward(inputs: NormPReLUInputs) -> Tensor:
    out = allocate(inputs.x, inputs.x.shape)
    load_kernels("cpu", "normalization").forward(inputs, out)
    return out


def _fake(inputs: NormPReLUInputs) -> Tensor:
    return inputs.x.new_empty(inputs.x.shape)


def _setup(ctx: Any, inputs: NormPReLUInputs, out: Tensor) -> None:
    *tensors, ctx.eps, ctx.own_statistics = inputs
    ctx.save_for_backward(*tensors)


def _twin(*inputs: Any) -> list[Tensor]:
    return [plain.norm_prelu(*inputs)]


def _backward(ctx: Any, grad_out: Tensor) -> tuple[Any, ...]:
    inputs = NormPReLUInputs._make((*ctx.saved_tensors, ctx.eps, ctx.own_statistics))
    if torch.is_grad_enabled():
        return NormPReLUInputs._make(differentiable_gradients(_twin, inputs, [grad_out]))

    grad_x = allocate(grad_out, grad_out.shape)
    kernels = load_kernels("cpu", "normalization")
    grad_bias, grad_weight, grad_slope_by_channel = kernels.backward(inputs, grad_out, grad_x)
    grad_slope = grad_slope_by_channel.sum(0, keepdim=True)
    return _Gradients(grad_x, grad_weight, grad_bias, grad_slope)


fused_norm_prelu = CustomOp("norm_prelu", _forward, _fake, _setup, _backward)
