"""Sees poses through random cameras and imperfect detectors. Poses are ``[B, 21, 3]``."""

import math

import torch
from torch import Generator, Tensor

from meshgraph.datasets.lifting.rigs import JOINTS, STANDARD_SIZE
from meshgraph.datasets.lifting.variation import small_rotations, uniform
from meshgraph.geometry.euler import euler_to_rotmat
from meshgraph.graphs.layouts import LIMB_JOINTS

BODY_HEIGHT = STANDARD_SIZE * 1.27
"""Metres: what noise is measured against."""

LIMBS = [JOINTS.index(name) for name in LIMB_JOINTS]
_NOSE, _THORAX = JOINTS.index("nose"), JOINTS.index("thorax")


def _mask(*endings: str) -> Tensor:
    return torch.tensor([name.endswith(endings) for name in JOINTS.names]).view(-1, 1)


def random_view(poses: Tensor, random: Generator, wide: float = 0.0) -> tuple[Tensor, Tensor]:
    """The poses in the axes of cameras that look at their pelvis, and the cameras' distances.

    A camera is on any side, 3 to 7 m away, and from 10 degrees below to 30 above.

    Args:
        wide: The chance of an unusual view: nearer or farther, steeper, rolled, or of a tilted
            body.
    """
    count = len(poses)

    def either(usual: Tensor, unusual: Tensor, chance: float = wide) -> Tensor:
        return torch.where(uniform(random, count) < chance, unusual, usual)

    azimuth = uniform(random, count, 0, 360)
    elevation = either(uniform(random, count, -10, 30), uniform(random, count, -25, 65))
    roll = either(torch.zeros(()), 8 * torch.randn(count, 1, 1, generator=random))
    distance = either(
        uniform(random, count, 3, 7), uniform(random, count, math.log(1.8), math.log(25)).exp()
    )
    camera = euler_to_rotmat(torch.cat([roll, elevation, azimuth], -1)[:, 0].deg2rad(), "ZXY")
    tilt = small_rotations(
        random, either(torch.zeros(()), uniform(random, count, 0, 1.5), wide * 0.6)
    )
    return poses @ (camera @ tilt).mT * poses.new_tensor([1, -1, -1]), distance


def project(joints: Tensor, distance: Tensor) -> Tensor:
    """Perspective, scaled so that a metre at the pelvis's depth is one unit."""
    return joints[..., :2] * distance / (distance + joints[..., 2:]).clamp(min=0.3)


def drop_joints(count: int, dropped: int, random: Generator, among: list[int]) -> Tensor:
    """A mask ``[B, 21, 1]`` that hides ``dropped`` random joints of those listed."""
    chosen = torch.rand(count, len(among), generator=random).argsort(1)[:, :dropped]
    return (
        torch.zeros(count, len(JOINTS), dtype=torch.bool)
        .scatter(1, torch.tensor(among)[chosen], True)
        .unsqueeze(-1)
    )


def detector_faults(points: Tensor, random: Generator, weak: bool = False) -> tuple[Tensor, Tensor]:
    """Keypoints as a detector or another layout would give them, and which of them are missing.

    Args:
        weak: Whether the detector always errs, twice as much, and at times takes left for right.
    """
    count = len(points)

    def chance(p: float | Tensor, each_joint: bool = False) -> Tensor:
        return torch.rand(count, len(JOINTS) if each_joint else 1, 1, generator=random) < p

    missing = chance(uniform(random, count, 0, 0.25) * chance(0.35), each_joint=True)
    faceless, nose_only = chance(0.1 if weak else 0.35), chance(0.02 if weak else 0.1)
    missing |= faceless & _mask("nose", "eye", "ear") | nose_only & _mask("eye", "ear")
    missing |= chance(0.03) & _mask("ankle") | chance(0.03) & _mask("knee", "ankle")
    missing |= chance(0.03) & _mask("hip", "knee", "ankle")  # a picture of the upper body
    # Where a layout has a nose but no face, it may mean the top of the neck.
    points = points.clone()
    points[:, _NOSE] = points[:, _NOSE].lerp(
        points[:, _THORAX], (uniform(random, count, 0, 0.8) * nose_only)[:, 0]
    )
    if weak:
        points = torch.where(chance(0.025, each_joint=True), points[:, JOINTS.mirrored], points)
        spread = uniform(random, count, 0.004, 0.022) + 0.07 * chance(0.05, each_joint=True)
        return points + BODY_HEIGHT * spread * torch.randn(points.shape, generator=random), missing
    noisy = chance(0.5)
    spread = (
        BODY_HEIGHT
        * noisy
        * (uniform(random, count, 0, 0.014) + 0.06 * chance(0.01, each_joint=True))
    )
    return points + spread * torch.randn(points.shape, generator=random), missing
