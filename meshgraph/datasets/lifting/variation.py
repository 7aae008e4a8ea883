"""Makes other poses and other bodies out of recorded ones. Poses are ``[B, 21, 3]``, Y up."""

import functools

import roma
import torch
from torch import Generator, Tensor

from meshgraph.datasets.lifting.rigs import JOINTS, STANDARD_SIZE, body_size
from meshgraph.geometry.frames import frame
from meshgraph.graphs import Body

_PARENTS = [max(parent, 0) for parent in JOINTS.parents]


def _named(*endings: str) -> list[int]:
    return [i for i, name in enumerate(JOINTS.names) if name.endswith(endings)]


def _ancestry() -> Tensor:
    """``[J, J]``: the bones that lead to each joint."""
    paths = torch.eye(len(JOINTS))
    for joint in range(1, len(JOINTS)):
        paths[joint] += paths[_PARENTS[joint]]
    return paths


_PATHS = _ancestry()
_HEAD = _named("nose", "head", "eye", "ear")
_LIMBS = [
    _named(f"{side}_{a}", f"{side}_{b}")
    for side in ("left", "right")
    for a, b in (("elbow", "wrist"), ("knee", "ankle"))
]
# Bones that grow together, and the spread of the logarithm of their length between people and rigs.
_LENGTHS = [
    (_named("hip"), 0.2),
    (_named("shoulder"), 0.12),
    (_named("spine", "thorax"), 0.09),
    (_HEAD, 0.1),
]
_LENGTHS += [(_named(name), 0.08) for name in ("elbow", "wrist")] + [
    (_named(name), 0.055) for name in ("knee", "ankle")
]


@functools.cache
def _ordinary_lengths() -> tuple[list[int], Tensor]:
    """The limbs' bones, and their lengths ``[8, 1]`` on the bundled body at the standard size."""
    rig = Body.default().rig
    at = dict(zip(rig.skeleton.names, rig.joints, strict=True))
    limbs = [bone for limb in _LIMBS for bone in limb]
    bones = torch.stack([at[JOINTS.names[i]] - at[JOINTS.names[_PARENTS[i]]] for i in limbs])
    return limbs, bones.norm(dim=1, keepdim=True) * STANDARD_SIZE / body_size(at)


def uniform(random: Generator, count: int, low: float = 0, high: float = 1) -> Tensor:
    return low + (high - low) * torch.rand(count, 1, 1, generator=random)


def small_rotations(random: Generator, spread: Tensor) -> Tensor:
    """``[B, 3, 3]``, with ``spread`` ``[B, 1, 1]`` radians about each axis."""
    return roma.rotvec_to_rotmat(spread[:, 0] * torch.randn(len(spread), 3, generator=random))


def mirror(poses: Tensor, random: Generator) -> Tensor:
    """Mirrors half of the poses."""
    flipped = poses[:, JOINTS.mirrored] * poses.new_tensor([-1, 1, 1])
    return torch.where(uniform(random, len(poses)) < 0.5, flipped, poses)


def _torso_frame(poses: Tensor, joint: str) -> Tensor:
    sideways = poses[:, JOINTS.index(f"left_{joint}")] - poses[:, JOINTS.index(f"right_{joint}")]
    return frame(sideways, poses[:, JOINTS.index("thorax")])


def vary(poses: Tensor, random: Generator, strength: float) -> Tensor:
    """Swaps limbs between poses, bends them, and changes bone lengths.

    Args:
        strength: The chance of each kind of change.
    """
    count, bones = len(poses), poses - poses[:, _PARENTS]
    hips, chest = _torso_frame(poses, "hip"), _torso_frame(poses, "shoulder")
    for shift, (part, base) in enumerate(
        zip([*_LIMBS, _HEAD], [chest, hips, chest, hips, chest], strict=True), 1
    ):
        own = bones[:, part]
        if base is chest:  # legs that are swapped one by one would not stand on anything
            borrowed = (own @ base).roll(shift, 0) @ base.mT
            borrowed = torch.nn.functional.normalize(borrowed, dim=-1) * own.norm(
                dim=-1, keepdim=True
            )
            own = torch.where(uniform(random, count) < strength / 3, borrowed, own)
        spread = 0.35 * uniform(random, count) * (uniform(random, count) < strength)
        bones[:, part] = own @ small_rotations(random, spread)
    bend = small_rotations(
        random, 0.25 * uniform(random, count) * (uniform(random, count) < strength)
    )
    upper = _PATHS[:, JOINTS.index("spine")].bool()
    bones[:, upper] = bones[:, upper] @ bend
    # A laboratory's rig has its own bias: CMU's forearms are a quarter shorter than people's.
    limbs, lengths = _ordinary_lengths()
    pull = uniform(random, count, 0.3, 1.1) * (uniform(random, count) < 1.5 * strength)
    bones[:, limbs] *= (
        lengths / bones[:, limbs].norm(dim=-1, keepdim=True).clamp(min=1e-3)
    ) ** pull
    spread = torch.where(uniform(random, count) < strength, 1.0, 0.4)
    for part, sigma in _LENGTHS:
        bones[:, part] *= (sigma * spread * torch.randn(count, 1, 1, generator=random)).exp()
    return _PATHS @ bones
