"""Poses a body so that its joints land on given positions, whatever rig those came from.

The joints are those of ``h36m17``, here called landmarks. Each of 15 parts gets a linear map: the
trunk and head rotate, and limbs rotate and stretch. A limb's twist follows the plane in which it
bends, and hands and feet go with the limb.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from meshgraph.geometry.kinematics import linear_blend_skinning
from meshgraph.geometry.orientations import rotate, rotation_from_axes, swing
from meshgraph.graphs.body import Body
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.graphs.skeleton import Skeleton

LANDMARKS = Skeleton.named("h36m17")
HEAD_ABOVE_JOINT = 0.06
"""How far Human3.6M's head joint is above a rig's, which is at the skull's base, in metres."""

# A part is named for the landmark that is its pivot. After the trunk's three come those of the
# left leg, left arm, right leg and right arm: each limb's upper bone, lower bone, and foot or hand.
_PARTS = ("pelvis", "thorax", "head", *LIMB_JOINTS)
_PELVIS, _THORAX, _HEAD = range(3)
_PART_LANDMARKS = [LANDMARKS.index(name) for name in _PARTS]
_LIMB_LANDMARKS = [LANDMARKS.index(name) for name in LIMB_JOINTS]
_LIMB_PARENTS = [_PELVIS, _THORAX, _PELVIS, _THORAX]
_BEND_DIRECTIONS = [[0, 0, -1], [0, 0, 1], [0, 0, -1], [0, 0, 1]]  # shins back, forearms forwards

_REQUIRED_BONES = ("pelvis", "head", *LIMB_JOINTS)
_PARTS_OF_BONE: dict[str, dict[str, float]] = {
    **{name: {name: 1.0} for name in _REQUIRED_BONES},
    "spine1": {"pelvis": 0.7, "thorax": 0.3},
    "spine2": {"pelvis": 0.3, "thorax": 0.7},
    "spine3": {"thorax": 1.0},
    "neck": {"thorax": 0.5, "head": 0.5},
}

_Y = 1  # the vertical axis
_UPPER, _LOWER = range(2)  # a limb's bones, as _limb_bones orders them

_STRAIGHT_SINE = 0.3  # if the sine of a limb's bend is less, its twist mostly follows the trunk
_TRUNK_WEIGHT = 3  # the weight of the trunk's length in a body's size
_WAIST_WIDTH = 0.08  # metres: the width of the band of vertices that the spine is regressed from
_HEAD_BONUS = 10  # metres added to z on the head, so that the foremost vertex is one of the head's


def _parts_of_bone(bones: Skeleton, bone: int) -> dict[str, float]:
    """A bone's weight in each part. An unlisted bone takes those of its nearest listed ancestor."""
    while bone >= 0:
        if bones.names[bone] in _PARTS_OF_BONE:
            return _PARTS_OF_BONE[bones.names[bone]]
        bone = bones.parents[bone]
    return _PARTS_OF_BONE["pelvis"]


def part_weights(body: Body) -> Tensor:
    """``[N, 15]``: the rig's skinning weights, gathered onto the parts."""
    bones = body.rig.skeleton
    absent = [name for name in _REQUIRED_BONES if name not in bones.names]
    if absent:
        raise ValueError(f"the body's rig has no joint named {', '.join(absent)}")

    bone_to_part = body.vertices.new_zeros(len(bones), len(_PARTS))
    for bone in range(len(bones)):
        for part, weight in _parts_of_bone(bones, bone).items():
            bone_to_part[bone, _PARTS.index(part)] = weight
    return body.rig.skinning @ bone_to_part


def _fit_regressor(vertices: Tensor, point: Tensor, preference: Tensor) -> Tensor:
    """``[N]``: weights that sum to 1 and blend ``vertices`` into ``point``.

    Of all such weights, these have the least sum of squares, each divided by its ``preference``.
    """
    # The constraint is weights @ homogeneous = (0, 0, 0, 1), so the solution is the last column of
    # the weighted pseudo-inverse.
    homogeneous = torch.nn.functional.pad(vertices - point, (0, 1), value=1).double()
    weighted = preference[:, None] * homogeneous
    pseudo_inverse = weighted @ torch.linalg.pinv(homogeneous.T @ weighted)
    return pseudo_inverse[:, -1].to(vertices)


def _nose_position(body: Body, head_weights: Tensor) -> Tensor:
    """The rig's keypoint, or else the head's foremost vertex, moved onto the middle plane."""
    if "nose" in body.rig.keypoints:
        return body.rig.keypoints["nose"] @ body.vertices
    _, _, z = body.vertices.unbind(1)
    foremost = (z + _HEAD_BONUS * head_weights).argmax()
    return body.vertices[foremost] * body.vertices.new_tensor([0, 1, 1])


def landmark_regressor(body: Body) -> Tensor:
    """``[17, N]``, which gives the joints of ``h36m17`` where the lifter predicts them."""
    vertices = body.vertices
    parts = part_weights(body)
    rows = dict(zip(body.rig.skeleton.names, body.rig.regressor, strict=True))
    rows["pelvis"] = (rows["left_hip"] + rows["right_hip"]) / 2
    rows["thorax"] = (rows["left_shoulder"] + rows["right_shoulder"]) / 2

    waist = (rows["pelvis"] + rows["thorax"]) @ vertices / 2
    above_waist = vertices[:, _Y] - waist[_Y]
    near_waist = (-(above_waist / _WAIST_WIDTH).square()).exp()
    on_trunk = parts[:, _PELVIS] + parts[:, _THORAX]
    rows["spine"] = _fit_regressor(vertices, waist, preference=near_waist * on_trunk)

    head = rows["head"] @ vertices + vertices.new_tensor([0, HEAD_ABOVE_JOINT, 0])
    nose = _nose_position(body, parts[:, _HEAD])
    on_skull = parts[:, _HEAD] ** 4  # the power leaves out what partly moves with the neck
    rows["head"] = _fit_regressor(vertices, head, preference=on_skull)
    rows["nose"] = _fit_regressor(vertices, nose, preference=on_skull)
    return torch.stack([rows[name] for name in LANDMARKS.names])


def _trunk_frames(joints: Tensor) -> Tensor:
    """``[..., 3, 3, 3]``: a frame each for the pelvis, the thorax and the head."""
    position = dict(zip(LANDMARKS.names, joints.unbind(-2), strict=True))
    x_axes = [
        position["left_hip"] - position["right_hip"],
        position["left_shoulder"] - position["right_shoulder"],
        position["nose"] - position["head"],
    ]
    y_hints = [
        position["spine"] - position["pelvis"],
        position["thorax"] - position["spine"],
        position["head"] - position["thorax"],
    ]
    return rotation_from_axes(exact=torch.stack(x_axes, -2), hint=torch.stack(y_hints, -2))


def _limb_bones(joints: Tensor) -> Tensor:
    """``[..., 4, 2, 3]``: the upper and the lower bone of each limb, as vectors."""
    return joints[..., _LIMB_LANDMARKS, :].unflatten(-2, (4, 3)).diff(dim=-2)


def _body_size(joints: Tensor) -> Tensor:
    """``[...]``: a sum of bone lengths, which the pose does not change."""
    pelvis = joints[..., _PART_LANDMARKS[_PELVIS], :]
    thorax = joints[..., _PART_LANDMARKS[_THORAX], :]
    trunk_length = (pelvis - thorax).norm(dim=-1)
    limb_length = _limb_bones(joints).norm(dim=-1).sum((-2, -1))
    return limb_length + _TRUNK_WEIGHT * trunk_length


def _rest_hinges(rest_bones: Tensor) -> Tensor:
    """``[..., 4, 3]``: the axes of the knees and elbows, even of limbs that are straight."""
    upper = rest_bones[..., _UPPER, :]
    bend_directions = upper.new_tensor(_BEND_DIRECTIONS).expand_as(upper)
    return normalize(torch.linalg.cross(upper, bend_directions), dim=-1)


def _posed_hinges(
    rest_bones: Tensor, rest_hinges: Tensor, bones: Tensor, parent_rotations: Tensor
) -> Tensor:
    """``[..., 4, 3]``: the normal of each limb's bend, or if it is straight, the untwisted hinge.

    Args:
        parent_rotations: ``[..., 4, 3, 3]``, the rotation of each limb's parent part.
    """
    rotated_upper = rotate(parent_rotations, rest_bones[..., _UPPER, :])
    without_twist = swing(rotated_upper, bones[..., _UPPER, :]) @ parent_rotations

    upper, lower = normalize(bones, dim=-1).unbind(-2)
    normal = torch.linalg.cross(upper, lower)  # its length is the sine of the bend
    from_bend = normal * normal.norm(dim=-1, keepdim=True)
    return from_bend + _STRAIGHT_SINE**2 * rotate(without_twist, rest_hinges)


def _part_maps(rest: Tensor, joints: Tensor) -> Tensor:
    """``[..., 15, 3, 3]``: the linear maps that take the parts from ``rest`` to ``joints``."""
    trunk_rotations = _trunk_frames(joints) @ _trunk_frames(rest).mT
    rest_bones = _limb_bones(rest)
    bones = _limb_bones(joints)
    parent_rotations = trunk_rotations[..., _LIMB_PARENTS, :, :]

    # [..., 4, 2, 3, 3]: a bone's frame has x along the bone, and y along its limb's hinge.
    rest_hinges = _rest_hinges(rest_bones)
    hinges = _posed_hinges(rest_bones, rest_hinges, bones, parent_rotations)
    rest_frames = rotation_from_axes(rest_bones, rest_hinges.unsqueeze(-2))
    frames = rotation_from_axes(bones, hinges.unsqueeze(-2))

    # Along its length a bone stretches to fit. All else is scaled with the whole body.
    scale = (_body_size(joints) / _body_size(rest))[..., None, None, None]
    stretch = (bones.norm(dim=-1) / rest_bones.norm(dim=-1)).unsqueeze(-1)
    thickness = scale.expand(*stretch.shape[:-1], 2)
    axis_scales = torch.cat([stretch, thickness], -1).unsqueeze(-2)

    # A foot or a hand rotates with the lower bone.
    end_maps = frames[..., _LOWER, :, :] @ rest_frames[..., _LOWER, :, :].mT * scale
    bone_maps = (frames * axis_scales) @ rest_frames.mT
    limb_maps = torch.cat([bone_maps, end_maps.unsqueeze(-3)], -3).flatten(-4, -3)
    return torch.cat([trunk_rotations * scale, limb_maps], -3)


def repose(vertices: Tensor, weights: Tensor, rest: Tensor, joints: Tensor) -> Tensor:
    """Moves ``vertices`` ``[..., N, 3]`` from the joints ``rest`` to ``joints``, in their units.

    Args:
        weights: ``[N, 15]``, from :func:`part_weights`.
        rest: ``[..., 17, 3]``: :func:`landmark_regressor` of the vertices, which face +Z.
        joints: ``[..., 17, 3]``.
    """
    maps = _part_maps(rest, joints)
    rest_pivots = rest[..., _PART_LANDMARKS, :]
    pivots = joints[..., _PART_LANDMARKS, :]
    return linear_blend_skinning(vertices, weights, rest_pivots, maps, pivots)


def with_lengths(joints: Tensor, rest: Tensor) -> Tensor:
    """The pose of ``joints`` with the bone lengths of ``rest``, and the pelvis at the origin."""
    parents = [max(parent, 0) for parent in LANDMARKS.parents]  # the pelvis is its own parent
    lengths = (rest - rest[..., parents, :]).norm(dim=-1, keepdim=True)
    bones = normalize(joints - joints[..., parents, :], dim=-1) * lengths

    positions = list(bones.unbind(-2))
    for joint in range(1, len(positions)):
        positions[joint] = positions[joint] + positions[parents[joint]]
    return torch.stack(positions, -2)
