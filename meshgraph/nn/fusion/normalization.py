"""Runs a ``BatchNorm1d`` and the rectifier after it as one op."""

from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.ops.normalization import norm_prelu
from meshgraph.ops.runtime.modes import is_eager, needs_plain_ops


def rectifier_slope(activation: nn.Module, like: Tensor) -> Tensor | None:
    """The slope ``[1]`` below zero, if ``activation`` is a ReLU or a PReLU with one slope."""
    if may_bypass(activation, nn.ReLU):
        return like.new_zeros(1)
    slope: Any = activation.weight if may_bypass(activation, nn.PReLU) else None
    return slope if slope is not None and slope.shape == (1,) and _matches(slope, like) else None


def norm_tensors(norm: Any, like: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
    """The mean, variance, weight and bias of a stock ``BatchNorm1d`` as wide as ``like``."""
    if not may_bypass(norm, nn.BatchNorm1d):
        return None
    tensors = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
    fits = all(t is not None and t.shape == like.shape[-1:] and _matches(t, like) for t in tensors)
    return tensors if fits else None


def _matches(tensor: Tensor, like: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == like.dtype and type(tensor) in (Tensor, nn.Parameter)


def normalize_and_activate(x: Tensor, norm: Any, activation: nn.Module) -> Tensor:
    """``activation(norm(x))`` for ``x`` ``[..., C]``, running statistics included."""
    tensors = slope = None
    if (
        is_eager()
        and x.is_cpu
        and x.dtype.itemsize >= 4
        and x.numel() > x.shape[-1]
        and not needs_plain_ops()
    ):
        tensors, slope = norm_tensors(norm, x), rectifier_slope(activation, x)
    if tensors is None or slope is None or norm.momentum is None or not norm.track_running_stats:
        return activation(norm(x.flatten(0, -2))).view(x.shape)
    mean, variance, weight, bias = tensors
    if norm.training:
        norm.num_batches_tracked.add_(1)
        mean, variance = torch.batch_norm_update_stats(
            x.detach().flatten(0, -2), mean, variance, norm.momentum
        )
    return norm_prelu(x, mean, variance, weight, bias, slope, norm.eps, norm.training)
