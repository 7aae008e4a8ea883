"""Draws the dropout mask outside the kernels, so that every backend drops the same edges."""

from collections.abc import Sequence

import torch
from torch import Tensor

from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.modes import is_untraced


def keep_mask(like: Tensor, shape: Sequence[int], p: float) -> tuple[Tensor | None, float]:
    """Which entries survive dropout (``None`` for all), and the factor that they are scaled by."""
    if p == 0:
        return None, 1.0
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be between 0 and 1, got {p}")
    factor = 1 / (1 - p) if p < 1 else 0.0
    if like.is_cpu and is_untraced():
        return load_kernels("cpu", "dropout").fill(
            like.new_empty(shape, dtype=torch.bool), p
        ), factor
    return torch.rand(shape, dtype=torch.float32, device=like.device) >= p, factor
