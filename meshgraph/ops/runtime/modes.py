"""Tells how a call is being run: eagerly, traced, transformed, captured or under autocast."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.runtime import probes


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Asked outside the trace, where PyTorch 2.11 would say yes for every compilation."""
    return torch.compiler.is_exporting()


def needs_plain_ops() -> bool:
    """Whether export, tracing, ``torch.func`` or forward-mode AD is looking inside the op."""
    if torch.compiler.is_compiling():
        return _is_exporting() or probes.in_function_transform()
    return probes.in_function_transform() or probes.in_forward_ad() or probes.in_jit_trace()


def is_eager() -> bool:
    """Whether no compiler or dispatch mode needs to see the call."""
    return not torch.compiler.is_compiling() and not probes.count_dispatch_modes()


def is_untraced() -> bool:
    """Whether nothing records or transforms the call, so that it may read and cache values."""
    return is_eager() and not needs_plain_ops()


def is_captured(tensor: Tensor) -> bool:
    """Whether a CUDA graph is recording the work on ``tensor``, which the host then cannot read."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def needs_grad(tensors: Iterable[Any]) -> bool:
    """Whether autograd would record an op on these values. They need not all be tensors."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if isinstance(tensor, Tensor) and tensor.requires_grad:
                return True
    return False


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """What autocast would turn ``tensor`` into for a matrix product, if anything."""
    if not probes.in_any_autocast() or tensor.dtype == torch.float64:
        return None
    device = tensor.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return None
