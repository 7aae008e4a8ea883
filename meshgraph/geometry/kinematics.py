"""Forward kinematics and linear blend skinning."""

from collections.abc import Sequence

import torch
from torch import Tensor


def parents_first(parents: Sequence[int]) -> list[int]:
    """The joints reachable from a root (parent -1), in topological order: parents first."""
    children: dict[int, list[int]] = {}
    for joint, parent in enumerate(parents):
        children.setdefault(parent, []).append(joint)

    order = children.pop(-1, [])
    for joint in order:  # breadth first: the list grows while it is read
        order += children.pop(joint, [])
    return order


def forward_kinematics(
    rotations: Tensor, rest_joints: Tensor, parents: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Poses a tree of joints. The root stays at its rest position.

    Args:
        rotations: ``[..., J, 3, 3]``, each relative to its parent, in the axes of the rest pose.
        rest_joints: ``[..., J, 3]``.
        parents: Each joint's parent, and -1 for the root.

    Returns:
        World rotations ``[..., J, 3, 3]`` and positions ``[..., J, 3]``.
    """
    batch_shape = torch.broadcast_shapes(rotations.shape[:-3], rest_joints.shape[:-2])
    world_rotations = list(rotations.expand(*batch_shape, -1, 3, 3).unbind(-3))
    rest = rest_joints.expand(*batch_shape, -1, 3).unbind(-2)
    positions = list(rest)

    for joint in parents_first(parents):
        parent = parents[joint]
        if parent < 0:
            continue
        bone = (rest[joint] - rest[parent]).unsqueeze(-2)
        rotated_bone = (world_rotations[parent] * bone).sum(-1)
        positions[joint] = positions[parent] + rotated_bone
        world_rotations[joint] = world_rotations[parent] @ world_rotations[joint]
    return torch.stack(world_rotations, -3), torch.stack(positions, -2)


def linear_blend_skinning(
    vertices: Tensor, weights: Tensor, rest_joints: Tensor, rotations: Tensor, joints: Tensor
) -> Tensor:
    r"""Moves vertices with their joints: :math:`v' = \sum_j w_j (R_j (v - r_j) + p_j)`.

    Args:
        vertices: ``[..., N, 3]``, at rest.
        weights: ``[N, J]``, with rows that sum to 1.
        rest_joints: :math:`r`, ``[..., J, 3]``.
        rotations: :math:`R`, ``[..., J, 3, 3]``, in world axes.
        joints: :math:`p`, ``[..., J, 3]``.
    """
    # [..., J, 4, 3]: where each joint's transform takes the three axes, and then its translation.
    translations = joints - (rotations * rest_joints.unsqueeze(-2)).sum(-1)
    transforms = torch.cat([rotations.mT, translations.unsqueeze(-2)], dim=-2)

    # The vertex axis goes last, where it vectorises. Columns and translation are [..., 3, N].
    blended = transforms.movedim(-3, -1) @ weights.T
    *columns, translation = blended.unbind(-3)
    coordinates = vertices.mT.contiguous().unbind(-2)

    posed = translation
    for column, coordinate in zip(columns, coordinates, strict=True):
        posed = torch.addcmul(posed, column, coordinate.unsqueeze(-2))
    return posed.mT.contiguous()
