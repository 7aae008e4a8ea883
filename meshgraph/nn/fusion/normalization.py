"""Runs a ``BatchNorm1d`` and the rectifier after it as one op."""

from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.ops.normalization import BACKENDS, NormPReLUInputs, norm_prelu
from meshgraph.ops.runtime.backends import choose_backend
from meshgraph.ops.runtime.custom_op import PLAIN_TENSOR_TYPES
from meshgraph.ops.runtime.modes import is_eager

_KERNEL_DTYPES = (torch.float32, torch.float64)


def _fits(tensor: Any, shape: tuple[int, ...], dtype: torch.dtype) -> bool:
    """Whether a module's tensor, which may be absent, is one that a CPU kernel can read."""
    return (
        type(tensor) in PLAIN_TENSOR_TYPES
        and tensor.is_cpu
        and tensor.shape == shape
        and tensor.dtype == dtype
    )


def rectifier_slope(activation: nn.Module, like: Tensor) -> Tensor | None:
    """The slope ``[1]`` below zero, if ``activation`` is a ReLU or a PReLU with one slope."""
    if may_bypass(activation, nn.ReLU):
        return like.new_zeros(1)
    if not may_bypass(activation, nn.PReLU):
        return None
    slope: Any = activation.weight
    return slope if _fits(slope, (1,), like.dtype) else None


def norm_tensors(norm: Any, like: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
    """The mean, variance, weight and bias of a stock ``BatchNorm1d`` as wide as ``like``."""
    if not may_bypass(norm, nn.BatchNorm1d):
        return None
    tensors = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
    shape = like.shape[-1:]
    for tensor in tensors:
        if not _fits(tensor, shape, like.dtype):
            return None
    return tensors


def _suits_kernel(x: Tensor) -> bool:
    return (
        is_eager()  # a compiler fuses the modules by itself
        and x.dtype in _KERNEL_DTYPES
        and x.numel() > x.shape[-1]  # one row has no variance, which is for the module to report
        and choose_backend("auto", BACKENDS, x) == "cpu"
    )


def _call_modules(x: Tensor, norm: nn.Module, activation: nn.Module) -> Tensor:
    return activation(norm(x.flatten(0, -2))).view(x.shape)


def normalize_and_activate(x: Tensor, norm: Any, activation: nn.Module) -> Tensor:
    """``activation(norm(x))`` for ``x`` ``[..., C]``, running statistics included."""
    if not _suits_kernel(x):
        return _call_modules(x, norm, activation)

    tensors = norm_tensors(norm, x)
    slope = rectifier_slope(activation, x)
    if tensors is None or slope is None or norm.momentum is None or not norm.track_running_stats:
        return _call_modules(x, norm, activation)

    mean, variance, weight, bias = tensors
    if norm.training:
        norm.num_batches_tracked.add_(1)
        # This updates the running statistics in place, and returns those of the batch.
        mean, variance = torch.batch_norm_update_stats(
            x.detach().flatten(0, -2), mean, variance, norm.momentum
        )
    inputs = NormPReLUInputs(x, mean, variance, weight, bias, slope, norm.eps, norm.training)
    return norm_prelu(inputs, backend="cpu")
