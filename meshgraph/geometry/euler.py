"""Euler angles as animation channels. An order such as ``"ZXY"`` means ``Rz @ Rx @ Ry``."""

import itertools
import math

import roma
import torch
from torch import Tensor

_AXES = "XYZ"
_ORDERS = ["ZXY", *map("".join, itertools.permutations("YXZ"))]  # the preferred one first
_SAFE_SINE = math.sin(math.radians(65))  # gimbal lock is at a middle angle of 90 degrees


def euler_to_rotmat(angles: Tensor, order: str) -> Tensor:
    """``[..., len(order)]`` in radians to ``[..., 3, 3]``. There may be fewer than three axes."""
    identity = torch.eye(3, dtype=angles.dtype).expand(*angles.shape[:-1], 3, 3)
    columns = list(identity.unbind(-1))
    for axis, angle in zip(order, angles.unsqueeze(-2).unbind(-1), strict=True):
        # A rotation about one axis mixes the columns of the other two.
        i = (_AXES.index(axis) + 1) % 3
        j = (_AXES.index(axis) + 2) % 3
        cos, sin = angle.cos(), angle.sin()
        column_i, column_j = columns[i], columns[j]
        columns[i] = cos * column_i + sin * column_j
        columns[j] = cos * column_j - sin * column_i
    return torch.stack(columns, -1)


def wrap(angles: Tensor) -> Tensor:
    """The same angles between -pi and pi."""
    return (angles + math.pi) % (2 * math.pi) - math.pi


def _gimbal_lock_risk(rotations: Tensor, order: str) -> float:
    """The largest sine of the middle angle, clamped from below so that all safe orders tie."""
    row = _AXES.index(order[0])
    column = _AXES.index(order[2])
    largest_sine = float(rotations[:, row, column].abs().max())
    return max(largest_sine, _SAFE_SINE)


def _stay_on_branch(angles: Tensor) -> Tensor:
    """Each rotation has two triples of angles. Takes the one nearer to the frame before."""
    alternative = angles * angles.new_tensor([1, -1, 1]) + math.pi
    jump_if_staying = wrap(angles[1:] - angles[:-1]).abs().sum(1)
    jump_if_switching = wrap(alternative[1:] - angles[:-1]).abs().sum(1)

    switches = torch.nn.functional.pad(jump_if_switching < jump_if_staying, (1, 0))
    use_alternative = switches.cumsum(0) % 2 == 1
    return torch.where(use_alternative.unsqueeze(1), alternative, angles)


def euler_curves(rotations: Tensor) -> tuple[str, Tensor]:
    """An order, and angles ``[T, 3]`` that follow ``rotations`` ``[T, 3, 3]`` without jumps.

    The order is ZXY unless that comes near gimbal lock and another stays farther from it.
    """
    order = min(_ORDERS, key=lambda order: _gimbal_lock_risk(rotations, order))
    angles = _stay_on_branch(roma.rotmat_to_euler(order, rotations))

    # Unwraps the angles: summing the shortest steps lets a curve run on beyond pi.
    steps = wrap(angles.diff(dim=0))
    return order, torch.cat([angles[:1], steps]).cumsum(0)
