"""Rotations built from directions."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

_NUDGE = 1e-9


def rotate(rotation: Tensor, vector: Tensor) -> Tensor:
    """``[..., 3, 3]`` applied to ``[..., 3]``."""
    return (rotation * vector.unsqueeze(-2)).sum(-1)


def _perpendicular_part(vector: Tensor, unit: Tensor) -> Tensor:
    """The part of ``vector`` at right angles to the unit vector ``unit``."""
    return vector - (vector * unit).sum(-1, keepdim=True) * unit


def rotation_from_axes(exact: Tensor, hint: Tensor, axes: str = "xy") -> Tensor:
    """The rotation that takes axis ``axes[0]`` to ``exact``, and ``axes[1]`` near ``hint``.

    The directions are ``[..., 3]``, of any length, and the result is ``[..., 3, 3]``.
    """
    first_axis, second_axis = ("xyz".index(axis) for axis in axes)
    third_axis = 3 - first_axis - second_axis

    # Gram-Schmidt. A tiny offset keeps it defined even if the directions are zero or parallel.
    nudge = _NUDGE * torch.eye(3, dtype=exact.dtype, device=exact.device)
    first = normalize(exact + nudge[first_axis], dim=-1)
    hint = hint + nudge[second_axis] + nudge[third_axis] / 3
    second = normalize(_perpendicular_part(hint, first), dim=-1, eps=1e-30)

    handedness = 1 if axes in ("xy", "yz", "zx") else -1
    third = torch.linalg.cross(first, second) * handedness

    columns = {first_axis: first.expand_as(third), second_axis: second, third_axis: third}
    return torch.stack([columns[axis] for axis in range(3)], -1)


def swing(start: Tensor, end: Tensor) -> Tensor:
    """The smallest rotation that takes the direction ``start`` to ``end``."""
    start, end = torch.broadcast_tensors(start, end)
    normal = torch.linalg.cross(start, end)
    return rotation_from_axes(end, normal) @ rotation_from_axes(start, normal).mT
