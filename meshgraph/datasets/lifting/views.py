"""Random cameras for poses ``[B, J, 3]``, and perspective projection."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from meshgraph.datasets.lifting.draws import chance, normal, small_rotations, uniform
from meshgraph.geometry.euler import euler_to_rotmat

_MIN_DEPTH = 0.3  # metres


class View(NamedTuple):
    """Poses as cameras that look at their pelvis see them."""

    joints: Tensor
    """``[B, J, 3]``, in camera axes with the pelvis at 0."""
    distance: Tensor
    """``[B, 1, 1]``: metres from the camera to the pelvis."""


def random_view(poses: Tensor, random: Generator, unusual: float = 0.0) -> View:
    """A camera for each pose: on any side, 3 to 7 m away, from 10 degrees below to 30 above.

    Args:
        unusual: The chance of each kind of unusual view: steeper, rolled, nearer or farther, or
            of a tilted body.
    """
    count = len(poses)

    def choose(usual: Tensor | float, rare: Tensor, p: float = unusual) -> Tensor:
        return torch.where(chance(random, count, p), rare, usual)

    # Angles are in degrees, except tilt_std, which is in radians.
    azimuth = uniform(random, count, 0, 360)
    elevation = choose(usual=uniform(random, count, -10, 30), rare=uniform(random, count, -25, 65))
    roll = choose(usual=0.0, rare=8 * normal(random, count))
    distance = choose(
        usual=uniform(random, count, 3, 7),
        rare=uniform(random, count, math.log(1.8), math.log(25)).exp(),
    )
    tilt_std = choose(usual=0.0, rare=uniform(random, count, 0, 1.5), p=unusual * 0.6)

    angles = torch.cat([roll, elevation, azimuth], -1)[:, 0].deg2rad()
    rotation = euler_to_rotmat(angles, "ZXY") @ small_rotations(random, tilt_std)
    y_up_to_y_down = poses.new_tensor([1, -1, -1])
    return View(poses @ rotation.mT * y_up_to_y_down, distance)


def project(joints: Tensor, distance: Tensor) -> Tensor:
    """``[..., 2]`` in perspective, scaled so that a metre at the pelvis's depth is one unit."""
    xy, z = joints[..., :2], joints[..., 2:]
    depth = (distance + z).clamp(min=_MIN_DEPTH)
    return xy * distance / depth
