"""Rotations built from directions."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def rotate(rotation: Tensor, vector: Tensor) -> Tensor:
    """``[..., 3, 3]`` applied to ``[..., 3]``."""
    return (rotation * vector.unsqueeze(-2)).sum(-1)


def across(vector: Tensor, unit: Tensor) -> Tensor:
    """The part of ``vector`` at right angles to ``unit``."""
    return vector - (vector * unit).sum(-1, keepdim=True) * unit


def frame(exact: Tensor, hint: Tensor, axes: str = "xy") -> Tensor:
    """The rotation that takes axis ``axes[0]`` to ``exact``, and ``axes[1]`` near ``hint``."""
    i, j = ("xyz".index(axis) for axis in axes)
    # Decides when a direction is zero or parallel.
    nudge = 1e-9 * torch.eye(3, dtype=exact.dtype, device=exact.device)
    first = normalize(exact + nudge[i], dim=-1)
    second = normalize(across(hint + nudge[j] + nudge[3 - i - j] / 3, first), dim=-1, eps=1e-30)
    third = torch.linalg.cross(first, second) * (1 if (j - i) % 3 == 1 else -1)
    columns = {i: first.expand_as(third), j: second, 3 - i - j: third}
    return torch.stack([columns[axis] for axis in range(3)], -1)


def swing(start: Tensor, end: Tensor) -> Tensor:
    """The smallest rotation that takes the direction ``start`` to ``end``."""
    start, end = torch.broadcast_tensors(start, end)
    normal = torch.linalg.cross(start, end)
    return frame(end, normal) @ frame(start, normal).mT
