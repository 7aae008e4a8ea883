"""Makes other poses and other bodies out of recorded ones.

Poses are ``[B, 21, 3]``, with Y up. Bones have the same shape: each is the step from a joint's
parent to that joint.
"""

import functools

import torch
from torch import Generator, Tensor
from torch.nn import functional

from meshgraph.datasets.lifting.draws import chance, normal, small_rotations, uniform
from meshgraph.datasets.lifting.rigs import JOINTS, STANDARD_SIZE, body_size, joints_ending_in
from meshgraph.geometry.orientations import rotation_from_axes
from meshgraph.graphs import Body

_PARENTS = [max(parent, 0) for parent in JOINTS.parents]  # the root is its own


def _ancestry() -> Tensor:
    """``[J, J]``: in each joint's row, 1 for the bones that lead to it."""
    ancestry = torch.eye(len(JOINTS))
    for joint in range(1, len(JOINTS)):
        ancestry[joint] += ancestry[_PARENTS[joint]]
    return ancestry


_ANCESTRY = _ancestry()

# Groups of bones, each of which is named by the joint that it ends in.
_LEFT_ARM = joints_ending_in("left_elbow", "left_wrist")
_LEFT_LEG = joints_ending_in("left_knee", "left_ankle")
_RIGHT_ARM = joints_ending_in("right_elbow", "right_wrist")
_RIGHT_LEG = joints_ending_in("right_knee", "right_ankle")
_HEAD = joints_ending_in("nose", "head", "eye", "ear")
_LIMBS = [*_LEFT_ARM, *_LEFT_LEG, *_RIGHT_ARM, *_RIGHT_LEG]
_UPPER_BODY = _ANCESTRY[:, JOINTS.index("spine")].bool()

# Bones that grow together, and the standard deviation of their log length between people and rigs.
_LOG_LENGTH_STDS = [
    (joints_ending_in("hip"), 0.2),
    (joints_ending_in("shoulder"), 0.12),
    (joints_ending_in("spine", "thorax"), 0.09),
    (_HEAD, 0.1),
    (joints_ending_in("elbow"), 0.08),
    (joints_ending_in("wrist"), 0.08),
    (joints_ending_in("knee"), 0.055),
    (joints_ending_in("ankle"), 0.055),
]

# The largest standard deviation of a random rotation, in radians.
_MAX_LIMB_ROTATION_STD = 0.35
_MAX_SPINE_ROTATION_STD = 0.25


def mirror(poses: Tensor, random: Generator) -> Tensor:
    """Mirrors half of the poses."""
    mirrored = poses[:, JOINTS.mirrored] * poses.new_tensor([-1, 1, 1])
    return torch.where(chance(random, len(poses), 0.5), mirrored, poses)


def _chest_axes(poses: Tensor) -> Tensor:
    """``[B, 3, 3]``: the chest's left, up and front, as columns."""
    left = poses[:, JOINTS.index("left_shoulder")] - poses[:, JOINTS.index("right_shoulder")]
    return rotation_from_axes(left, poses[:, JOINTS.index("thorax")])


def _with_swapped_directions(bones: Tensor, chest_axes: Tensor, shift: int) -> Tensor:
    """The bones with their own lengths, pointing as those of the pose ``shift`` rows earlier do.

    Directions are carried over relative to each pose's chest.
    """
    others = (bones @ chest_axes).roll(shift, dims=0) @ chest_axes.mT
    return functional.normalize(others, dim=-1) * bones.norm(dim=-1, keepdim=True)


def _randomly_rotated(bones: Tensor, random: Generator, max_std: float, p: float) -> Tensor:
    """The bones, which with the chance ``p`` are rotated together at random."""
    count = len(bones)
    std = max_std * uniform(random, count) * chance(random, count, p)
    return bones @ small_rotations(random, std)


@functools.cache
def _reference_limb_lengths() -> Tensor:
    """``[8, 1]``: the lengths of ``_LIMBS`` on the bundled body, at the standard size."""
    rig = Body.default().rig
    joints = dict(zip(rig.skeleton.names, rig.joints, strict=True))
    ends = torch.stack([joints[JOINTS.names[bone]] for bone in _LIMBS])
    starts = torch.stack([joints[JOINTS.names[_PARENTS[bone]]] for bone in _LIMBS])
    return (ends - starts).norm(dim=1, keepdim=True) * STANDARD_SIZE / body_size(joints)


def _vary_directions(bones: Tensor, chest_axes: Tensor, random: Generator, strength: float) -> None:
    """Swaps arms and heads between poses, and rotates the limbs, head and upper body, in place."""
    for shift, part in enumerate([_LEFT_ARM, _LEFT_LEG, _RIGHT_ARM, _RIGHT_LEG, _HEAD], start=1):
        part_bones = bones[:, part]
        # Legs are not swapped: two legs from different poses would not both reach the ground.
        if part not in (_LEFT_LEG, _RIGHT_LEG):
            swap = chance(random, len(bones), strength / 3)
            swapped = _with_swapped_directions(part_bones, chest_axes, shift)
            part_bones = torch.where(swap, swapped, part_bones)
        bones[:, part] = _randomly_rotated(part_bones, random, _MAX_LIMB_ROTATION_STD, p=strength)
    bones[:, _UPPER_BODY] = _randomly_rotated(
        bones[:, _UPPER_BODY], random, _MAX_SPINE_ROTATION_STD, p=strength
    )


def _vary_lengths(bones: Tensor, random: Generator, strength: float) -> None:
    """Pulls the limbs towards reference lengths and then scales each group of bones, in place."""
    count = len(bones)

    # A laboratory's rig has its own bias: CMU's forearms are a quarter shorter than people's.
    exponent = uniform(random, count, 0.3, 1.1) * chance(random, count, 1.5 * strength)
    lengths = bones[:, _LIMBS].norm(dim=-1, keepdim=True).clamp(min=1e-3)
    bones[:, _LIMBS] *= (_reference_limb_lengths() / lengths) ** exponent

    std_scale = torch.where(chance(random, count, strength), 1.0, 0.4)
    for group, std in _LOG_LENGTH_STDS:
        bones[:, group] *= (std * std_scale * normal(random, count)).exp()


def vary(poses: Tensor, random: Generator, strength: float) -> Tensor:
    """Swaps limbs between poses, bends them, and changes bone lengths.

    Args:
        strength: The chance of each kind of change.
    """
    bones = poses - poses[:, _PARENTS]
    _vary_directions(bones, _chest_axes(poses), random, strength)
    _vary_lengths(bones, random, strength)
    return _ANCESTRY @ bones
