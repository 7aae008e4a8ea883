"""Ties another set of joints to a rig: where they are, and which vertices are theirs."""

import torch
from torch import Tensor

from meshgraph.geometry.kinematics import parents_first
from meshgraph.graphs.rig import Rig
from meshgraph.graphs.skeleton import Skeleton


def joint_regressor(rig: Rig, skeleton: Skeleton) -> Tensor:
    """``[J, N]``: the rig's keypoints if they cover ``skeleton``, else its joints come first."""
    rows = dict(zip(rig.skeleton.names, rig.regressor, strict=True))
    covered = rig.keypoints.keys() >= set(skeleton.names)
    rows = rig.keypoints if covered else rig.keypoints | rows
    known = Skeleton(list(rows), range(-1, len(rows) - 1))
    regressor = known.convert(torch.stack(list(rows.values())), skeleton)
    if absent := [
        name for name, row in zip(skeleton.names, regressor, strict=True) if row[0].isnan()
    ]:
        raise ValueError(f"this body has no regressor for {', '.join(absent)}; pass one")
    return regressor


def bones_of_joints(rig: Rig, skeleton: Skeleton, joints: Tensor) -> tuple[Tensor, Tensor]:
    """Two masks ``[R, J]``: the bones that each joint owns, and those that it reaches.

    A joint stands for the rig's joint of its name, or else the nearest. It reaches that bone and
    its parent bone. A bone that no joint reaches counts as part of its nearest ancestor that one
    does. A joint owns what it reaches, except the bones that other joints stand for.
    """
    names, parents = rig.skeleton.names, rig.skeleton.parents
    nearest = torch.cdist(joints, rig.joints).argmin(1).tolist()
    anchors = [
        names.index(n) if n in names else i for n, i in zip(skeleton.names, nearest, strict=True)
    ]
    owns = torch.zeros(len(names), len(skeleton), dtype=torch.bool)
    reaches = torch.zeros_like(owns)
    for joint, bone in enumerate(anchors):
        owns[bone, joint] = reaches[bone, joint] = True
        if parents[bone] >= 0:
            reaches[parents[bone], joint] = True
    owns = torch.where(owns.any(1, keepdim=True), owns, reaches)
    root, *order = parents_first(parents)
    if not owns[root].any():  # the trunk goes to the closest joints below it: the hips
        top = next(bone for bone in order if owns[bone].any())
        siblings = [bone for bone in order if parents[bone] == parents[top]]
        owns[root] = reaches[root] = owns[siblings].any(0)
    for bone in order:
        if not owns[bone].any():
            owns[bone], reaches[bone] = owns[parents[bone]], reaches[parents[bone]]
    return owns.to(joints.device), reaches.to(joints.device)
