"""Batch normalisation and PReLU as one op. PyTorch's PReLU alone has a slower backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.gradients import differentiable_gradients
from meshgraph.ops.runtime.memory import allocate, dense_rows
from meshgraph.ops.runtime.positional_op import CustomOp


def _plain(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    slope: Tensor,
    eps: float,
    own_statistics: bool,
) -> tuple[Tensor]:
    known: tuple[Any, Any] = (None, None) if own_statistics else (mean, variance)
    normalized = functional.batch_norm(
        x.flatten(0, -2), known[0], known[1], weight, bias, own_statistics, eps=eps
    )
    return (functional.prelu(normalized, slope).view(x.shape),)


def _forward(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    slope: Tensor,
    eps: float,
    own_statistics: bool,
) -> Tensor:
    out = allocate(x, x.shape)
    tensors = map(dense_rows, (x.flatten(0, -2), mean, variance, weight, bias, slope))
    load_kernels("cpu", "normalization").forward(*tensors, eps, out.flatten(0, -2))
    return out


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.options = inputs[6:]


def _backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    tensors, (eps, own_statistics) = ctx.saved_tensors, ctx.options
    if torch.is_grad_enabled():
        return differentiable_gradients(_plain, (*tensors, eps, own_statistics), [grad_out])
    grad_x = allocate(grad_out, grad_out.shape)
    of_bias, of_weight, of_slope = load_kernels("cpu", "normalization").backward(
        *map(dense_rows, (tensors[0].flatten(0, -2), *tensors[1:])),
        eps,
        dense_rows(grad_out.flatten(0, -2)),
        grad_x=grad_x.flatten(0, -2),
        own_statistics=own_statistics,
    )
    return grad_x, None, None, of_weight, of_bias, of_slope.sum(0, keepdim=True), None, None


norm_prelu = CustomOp("norm_prelu", _forward, lambda x, *_: x.new_empty(x.shape), _setup, _backward)
"""``prelu((x - mean) / sqrt(variance + eps) * weight + bias, slope)`` on the CPU.

``x`` is ``[..., C]``. With ``own_statistics``, the mean and variance are those of ``x``, and its
gradient allows for that. It is for eager mode: a compiler fuses the plain form by itself.
"""
