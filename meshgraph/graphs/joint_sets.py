"""Maps another skeleton onto a rig: its joints' regressor, and the bones that go with each."""

from typing import NamedTuple

import torch
from torch import Tensor

from meshgraph.geometry.kinematics import parents_first
from meshgraph.graphs.rig import Rig
from meshgraph.graphs.skeleton import Skeleton


def joint_regressor(rig: Rig, skeleton: Skeleton) -> Tensor:
    """``[J, N]``, which gives the joints of ``skeleton`` from vertices.

    If the rig's keypoints include all those joints, they alone are used. Otherwise the rig's joints
    are preferred, and keypoints fill in.
    """
    rows = rig.keypoints
    if not set(skeleton.names) <= rows.keys():
        rows = rig.keypoints | dict(zip(rig.skeleton.names, rig.regressor, strict=True))

    # Conversion goes by name alone, so any tree will do: here a chain.
    available = Skeleton(list(rows), parents=range(-1, len(rows) - 1))
    regressor = available.convert(torch.stack(list(rows.values())), skeleton)

    absent = [name for name, row in zip(skeleton.names, regressor, strict=True) if row[0].isnan()]
    if absent:
        raise ValueError(f"this body has no regressor for {', '.join(absent)}; pass one")
    return regressor


class BoneMasks(NamedTuple):
    """Masks ``[R, J]`` over a rig's bones and another skeleton's joints.

    Each joint is matched with the rig's bone of the same name, or else with the nearest bone. A
    bone that no joint reaches copies the row of its nearest ancestor that is reached.
    """

    reached: Tensor
    """The joint's matched bone, and that bone's parent."""
    owned: Tensor
    """The bones that the joint reaches, except those matched only with other joints."""


def _matching_bones(rig: Rig, skeleton: Skeleton, joints: Tensor) -> list[int]:
    """The bone that each joint is matched with: the one of the same name, or else the nearest."""
    bones = torch.cdist(joints, rig.joints).argmin(1).tolist()
    for joint, name in enumerate(skeleton.names):
        if name in rig.skeleton.names:
            bones[joint] = rig.skeleton.index(name)
    return bones


def bones_of_joints(rig: Rig, skeleton: Skeleton, joints: Tensor) -> BoneMasks:
    """The bones that go with each joint of ``skeleton``, at rest at ``joints`` ``[J, 3]``."""
    parents = rig.skeleton.parents
    matched = torch.zeros(len(parents), len(skeleton), dtype=torch.bool)
    reached = torch.zeros_like(matched)
    for joint, bone in enumerate(_matching_bones(rig, skeleton, joints)):
        matched[bone, joint] = True
        reached[bone, joint] = True
        if parents[bone] >= 0:
            reached[parents[bone], joint] = True
    owned = torch.where(matched.any(1, keepdim=True), matched, reached)

    # A root that no joint reaches goes to the closest joints below it: the hips.
    root, *descendants = parents_first(parents)
    if not owned[root].any():
        closest = next(bone for bone in descendants if owned[bone].any())
        siblings = [bone for bone in descendants if parents[bone] == parents[closest]]
        owned[root] = reached[root] = owned[siblings].any(0)

    for bone in descendants:
        if not owned[bone].any():
            owned[bone] = owned[parents[bone]]
            reached[bone] = reached[parents[bone]]
    return BoneMasks(reached=reached.to(joints.device), owned=owned.to(joints.device))
