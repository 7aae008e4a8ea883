"""Gives exact 2D joints ``[B, 21, 2]`` the noise and the gaps of a detector's keypoints."""

import torch
from torch import Generator, Tensor

from meshgraph.datasets.lifting.draws import chance, uniform
from meshgraph.datasets.lifting.rigs import JOINTS, STANDARD_SIZE, joints_ending_in

BODY_HEIGHT = STANDARD_SIZE * 1.27
"""The standard person's height in metres. Noise is given as a fraction of it."""

_NOSE = JOINTS.index("nose")
_THORAX = JOINTS.index("thorax")


def _joint_mask(*endings: str) -> Tensor:
    """``[21, 1]``: true for the joints whose names have such an ending."""
    mask = torch.zeros(len(JOINTS), 1, dtype=torch.bool)
    mask[joints_ending_in(*endings)] = True
    return mask


_FACE = _joint_mask("nose", "eye", "ear")
_EYES_AND_EARS = _joint_mask("eye", "ear")
# The joints that are missing if the picture ends above the ankles, the knees or the hips.
_TRUNCATED_JOINTS = (
    _joint_mask("ankle"),
    _joint_mask("knee", "ankle"),
    _joint_mask("hip", "knee", "ankle"),
)
_TRUNCATION_CHANCE = 0.03  # for each of the three


def with_confidence(joints_2d: Tensor, missing: Tensor) -> Tensor:
    """Keypoints ``[B, 21, 3]``, whose confidence is 0 where ``missing`` is set and else 1."""
    return torch.cat([joints_2d, (~missing).float()], -1)


def drop_joints(count: int, dropped: int, random: Generator, among: list[int]) -> Tensor:
    """A mask ``[count, 21, 1]`` that is set for ``dropped`` random joints of those listed."""
    shuffled = torch.rand(count, len(among), generator=random).argsort(1)
    chosen = torch.tensor(among)[shuffled[:, :dropped]]
    missing = torch.zeros(count, len(JOINTS), dtype=torch.bool)
    return missing.scatter(1, chosen, True).unsqueeze(-1)


def _chance_per_joint(random: Generator, count: int, p: float | Tensor) -> Tensor:
    """``[B, 21, 1]``: true with the chance ``p``."""
    return torch.rand(count, len(JOINTS), 1, generator=random) < p


def _with_weak_detector_noise(joints_2d: Tensor, random: Generator) -> Tensor:
    """Every pose is noisy. Some joints are far off, or on the wrong side."""
    count = len(joints_2d)
    wrong_side = _chance_per_joint(random, count, p=0.025)
    joints_2d = torch.where(wrong_side, joints_2d[:, JOINTS.mirrored], joints_2d)

    jitter = uniform(random, count, 0.004, 0.022)
    outliers = 0.07 * _chance_per_joint(random, count, p=0.05)
    std = BODY_HEIGHT * (jitter + outliers)
    return joints_2d + std * torch.randn(joints_2d.shape, generator=random)


def _with_usual_detector_noise(joints_2d: Tensor, random: Generator) -> Tensor:
    """Half of the poses are noisy, and a few of their joints are far off."""
    count = len(joints_2d)
    is_noisy = chance(random, count, p=0.5)
    jitter = uniform(random, count, 0, 0.014)
    outliers = 0.06 * _chance_per_joint(random, count, p=0.01)
    std = BODY_HEIGHT * is_noisy * (jitter + outliers)
    return joints_2d + std * torch.randn(joints_2d.shape, generator=random)


def detector_faults(
    joints_2d: Tensor, random: Generator, weak: bool = False
) -> tuple[Tensor, Tensor]:
    """The joints as a detector or another layout would give them, and a mask of missing ones.

    Args:
        weak: Whether every pose is noisy, twice as much, and left and right are sometimes swapped.
    """
    count = len(joints_2d)
    miss_rate = uniform(random, count, 0, 0.25) * chance(random, count, p=0.35)
    missing = _chance_per_joint(random, count, miss_rate)

    has_no_face = chance(random, count, p=0.1 if weak else 0.35)
    has_only_nose = chance(random, count, p=0.02 if weak else 0.1)
    missing |= has_no_face & _FACE
    missing |= has_only_nose & _EYES_AND_EARS
    for joints in _TRUNCATED_JOINTS:
        missing |= chance(random, count, _TRUNCATION_CHANCE) & joints

    # In a layout without eyes and ears, the "nose" may lie as low as the top of the neck.
    towards_thorax = uniform(random, count, 0, 0.8) * has_only_nose
    joints_2d = joints_2d.clone()
    joints_2d[:, _NOSE] = joints_2d[:, _NOSE].lerp(joints_2d[:, _THORAX], towards_thorax[:, 0])

    with_noise = _with_weak_detector_noise if weak else _with_usual_detector_noise
    return with_noise(joints_2d, random), missing
