"""Euler angles as animation channels. An order such as ``"ZXY"`` means ``Rz @ Rx @ Ry``."""

import itertools
import math

import roma
import torch
from torch import Tensor

_ORDERS = ["ZXY", *("".join(order) for order in itertools.permutations("YXZ"))]
_COMFORTABLE = math.sin(math.radians(65))  # of the middle angle, which locks at 90 degrees


def euler_to_rotmat(angles: Tensor, order: str) -> Tensor:
    """``[..., len(order)]`` in radians to ``[..., 3, 3]``. There may be fewer than three axes."""
    columns = list(torch.eye(3, dtype=angles.dtype).expand(*angles.shape[:-1], 3, 3).unbind(-1))
    for axis, angle in zip(order, angles.unsqueeze(-2).unbind(-1), strict=True):
        i, j = ("XYZ".index(axis) + 1) % 3, ("XYZ".index(axis) + 2) % 3
        cos, sin = angle.cos(), angle.sin()
        columns[i], columns[j] = (
            cos * columns[i] + sin * columns[j],
            cos * columns[j] - sin * columns[i],
        )
    return torch.stack(columns, -1)


def wrap(angles: Tensor) -> Tensor:
    """The same angles between -pi and pi."""
    return (angles + math.pi) % (2 * math.pi) - math.pi


def euler_curves(rotations: Tensor) -> tuple[str, Tensor]:
    """An order, and angles ``[T, 3]`` that follow ``rotations`` ``[T, 3, 3]`` without jumps.

    The order is ZXY unless that comes near gimbal lock and another stays farther from it.
    """

    def nearness(order: str) -> float:
        sine = rotations[:, "XYZ".index(order[0]), "XYZ".index(order[2])].abs().max()
        return max(float(sine), _COMFORTABLE)

    order = min(_ORDERS, key=nearness)
    angles = roma.rotmat_to_euler(order, rotations)
    twin = angles * angles.new_tensor([1, -1, 1]) + math.pi  # the same rotations
    stay, switch = (wrap(choice[1:] - angles[:-1]).abs().sum(1) for choice in (angles, twin))
    switched = torch.nn.functional.pad((switch < stay).cumsum(0) % 2, (1, 0)).bool()
    angles = torch.where(switched.unsqueeze(1), twin, angles)
    return order, torch.cat([angles[:1], wrap(angles.diff(dim=0))]).cumsum(0)
