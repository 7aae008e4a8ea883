"""Poses a body so that its joints land on given places, whatever rig those came from.

The places are those of ``h36m17``. Each of 15 parts gets a linear map: the trunk and head turn, and
limbs turn and stretch. A limb's twist follows the plane in which it bends, and hands and feet go
with the limb.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from meshgraph.geometry.frames import frame, rotate, swing
from meshgraph.geometry.kinematics import linear_blend_skinning
from meshgraph.graphs.body import Body
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.graphs.skeleton import Skeleton

LANDMARKS = Skeleton.named("h36m17")
HEAD_ABOVE_JOINT = 0.06
"""Metres: a rig's head joint is at the base of the skull, and Human3.6M's higher."""

_PARTS = ("pelvis", "thorax", "head", *LIMB_JOINTS)
_ANCHORS = [LANDMARKS.index(name) for name in _PARTS]
_SHARES: dict[str, dict[str, float]] = {
    **{name: {name: 1.0} for name in ("pelvis", "head", *LIMB_JOINTS)},
    "spine1": {"pelvis": 0.7, "thorax": 0.3},
    "spine2": {"pelvis": 0.3, "thorax": 0.7},
    "spine3": {"thorax": 1.0},
    "neck": {"thorax": 0.5, "head": 0.5},
}
_CARRIERS = [0, 1, 0, 1]  # of the left leg, left arm, right leg and right arm
_STRAIGHT = 0.3  # the sine of the bend below which a limb's twist is mostly the trunk's


def part_weights(body: Body) -> Tensor:
    """``[N, 15]``: skinning weights on the parts. Other bones go with their nearest ancestor."""
    bones = body.rig.skeleton
    if absent := [name for name in ("pelvis", "head", *LIMB_JOINTS) if name not in bones.names]:
        raise ValueError(f"the body's rig has no joint named {', '.join(absent)}")
    shares = body.vertices.new_zeros(len(bones), len(_PARTS))
    for bone in range(len(bones)):
        named = bone
        while named >= 0 and bones.names[named] not in _SHARES:
            named = bones.parents[named]
        for part, share in _SHARES[bones.names[named] if named >= 0 else "pelvis"].items():
            shares[bone, _PARTS.index(part)] = share
    return body.rig.skinning @ shares


def _blend_of(vertices: Tensor, point: Tensor, weights: Tensor) -> Tensor:
    """``[N]``: the smallest blend of the weighted vertices that gives ``point``."""
    rows = torch.nn.functional.pad(vertices - point, (0, 1), value=1).double()
    return (weights[:, None] * rows @ torch.linalg.pinv(rows.T @ (weights[:, None] * rows)))[
        :, 3
    ].to(vertices)


def landmark_regressor(body: Body) -> Tensor:
    """``[17, N]``, which gives the joints of ``h36m17`` as the lifter understands them."""
    parts, vertices = part_weights(body), body.vertices
    rows = dict(zip(body.rig.skeleton.names, body.rig.regressor, strict=True))
    skull = rows["head"] @ vertices + vertices.new_tensor([0, HEAD_ABOVE_JOINT, 0])
    tip = vertices[(vertices[:, 2] + 10 * parts[:, 2]).argmax()] * vertices.new_tensor([0, 1, 1])
    nose = body.rig.keypoints["nose"] @ vertices if "nose" in body.rig.keypoints else tip
    for name, joint in (("pelvis", "hip"), ("thorax", "shoulder")):
        rows[name] = (rows[f"left_{joint}"] + rows[f"right_{joint}"]) / 2
    waist = (rows["pelvis"] + rows["thorax"]) @ vertices / 2
    near = (-((vertices[:, 1] - waist[1]) / 0.08).square()).exp() * parts[:, :2].sum(1)
    rows["spine"] = _blend_of(vertices, waist, near)
    rows["head"], rows["nose"] = (
        _blend_of(vertices, point, parts[:, 2] ** 4) for point in (skull, nose)
    )
    return torch.stack([rows[name] for name in LANDMARKS.names])


def _trunk_frames(joints: Tensor) -> Tensor:
    at = dict(zip(LANDMARKS.names, joints.unbind(-2), strict=True))
    exact = [
        at["left_hip"] - at["right_hip"],
        at["left_shoulder"] - at["right_shoulder"],
        at["nose"] - at["head"],
    ]
    hints = [at["spine"] - at["pelvis"], at["thorax"] - at["spine"], at["head"] - at["thorax"]]
    return frame(torch.stack(exact, -2), torch.stack(hints, -2))


def _limb_bones(joints: Tensor) -> Tensor:
    """``[..., 4, 2, 3]``."""
    return joints[..., _ANCHORS[3:], :].unflatten(-2, (4, 3)).diff(dim=-2)


def _length(joints: Tensor) -> Tensor:
    trunk = (joints[..., _ANCHORS[0], :] - joints[..., _ANCHORS[1], :]).norm(dim=-1)
    return _limb_bones(joints).norm(dim=-1).sum((-2, -1)) + 3 * trunk


def _part_maps(rest: Tensor, joints: Tensor) -> Tensor:
    """``[..., 15, 3, 3]``, which take the parts from ``rest`` to ``joints``."""
    trunk = _trunk_frames(joints) @ _trunk_frames(rest).mT
    old, new, carriers = _limb_bones(rest), _limb_bones(joints), trunk[..., _CARRIERS, :, :]
    # Knees bend backwards and elbows forwards, even on a body whose limbs are straight at rest.
    towards = rest.new_tensor([[0, 0, -1], [0, 0, 1]] * 2)
    hinge = normalize(torch.linalg.cross(old[..., 0, :], towards.expand_as(old[..., 0, :])), dim=-1)
    carried = swing(rotate(carriers, old[..., 0, :]), new[..., 0, :]) @ carriers
    bent = torch.linalg.cross(*normalize(new, dim=-1).unbind(-2))
    axis = bent * bent.norm(dim=-1, keepdim=True) + _STRAIGHT**2 * rotate(carried, hinge)
    before, after = frame(old, hinge.unsqueeze(-2)), frame(new, axis.unsqueeze(-2))
    size = (_length(joints) / _length(rest))[..., None, None, None]
    stretch = (new.norm(dim=-1) / old.norm(dim=-1)).unsqueeze(-1)
    scales = torch.cat([stretch, size.expand(*stretch.shape[:-1], 2)], -1).unsqueeze(-2)
    ends = (after[..., 1, :, :] @ before[..., 1, :, :].mT * size).unsqueeze(-3)
    limbs = torch.cat([after * scales @ before.mT, ends], -3).flatten(-4, -3)
    return torch.cat([trunk * size, limbs], -3)


def repose(vertices: Tensor, weights: Tensor, rest: Tensor, joints: Tensor) -> Tensor:
    """Moves ``vertices`` ``[..., N, 3]`` from the joints ``rest`` to ``joints``, in their units.

    Args:
        weights: From :func:`part_weights`.
        rest: :func:`landmark_regressor` of the vertices, which face +Z.
    """
    maps = _part_maps(rest, joints)
    return linear_blend_skinning(
        vertices, weights, rest[..., _ANCHORS, :], maps, joints[..., _ANCHORS, :]
    )


def with_lengths(joints: Tensor, rest: Tensor) -> Tensor:
    """The pose of ``joints`` with the bone lengths of ``rest``."""
    parents = [max(parent, 0) for parent in LANDMARKS.parents]
    lengths = (rest - rest[..., parents, :]).norm(dim=-1, keepdim=True)
    places = list((normalize(joints - joints[..., parents, :], dim=-1) * lengths).unbind(-2))
    for joint in range(1, len(places)):
        places[joint] = places[joint] + places[parents[joint]]
    return torch.stack(places, -2)
