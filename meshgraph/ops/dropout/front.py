"""Draws the dropout mask outside the kernels, so that every backend drops the same edges."""

from collections.abc import Sequence

import torch
from torch import Tensor

from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.modes import is_untraced


def keep_mask(like: Tensor, shape: Sequence[int], p: float) -> tuple[Tensor | None, float]:
    """Which entries survive dropout (``None`` for all), and the factor that they are scaled by.

    Args:
        like: The mask is made on its device.
        p: The chance that an entry is dropped.
    """
    if p == 0:
        return None, 1.0
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be between 0 and 1, got {p}")

    if like.is_cpu and is_untraced():
        keep = like.new_empty(shape, dtype=torch.bool)
        load_kernels("cpu", "dropout").fill(keep, p)
    else:
        keep = torch.rand(shape, dtype=torch.float32, device=like.device) >= p
    keep_scale = 1 / (1 - p) if p < 1 else 0.0
    return keep, keep_scale
