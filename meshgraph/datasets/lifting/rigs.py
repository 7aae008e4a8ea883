"""Turns an animation on any rig into the same 21 joints.

Rigs agree on limbs and disagree on pelvis, spine, neck and head. So only limb joints are taken as
they are. The pelvis and thorax are midpoints of them, and the spine and face are those of the
bundled body, carried by the rig's own bones.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.lifting.rig_names import match_joints
from meshgraph.geometry.orientations import rotate, rotation_from_axes
from meshgraph.graphs import Body, Skeleton
from meshgraph.graphs.reposing import HEAD_ABOVE_JOINT
from meshgraph.io.bvh import Animation

_H36M17 = Skeleton.named("h36m17")
_EYES_AND_EARS = ("left_eye", "right_eye", "left_ear", "right_ear")

JOINTS = Skeleton(
    [*_H36M17.names, *_EYES_AND_EARS],
    [*_H36M17.parents, *(_H36M17.index("head") for _ in _EYES_AND_EARS)],
)
"""``h36m17``, then eyes and ears: everything that ``coco17`` and ``h36m17`` need."""

STANDARD_SIZE = 1.36
"""Torso plus thigh plus shin of the person that unknown units are scaled to, in metres."""

_LEG_BONES = (
    ("left_hip", "left_knee"),
    ("left_knee", "left_ankle"),
    ("right_hip", "right_knee"),
    ("right_knee", "right_ankle"),
)


def joints_ending_in(*endings: str) -> list[int]:
    """The indices in :data:`JOINTS` of the names with such an ending: ``"hip"`` gives both hips."""
    return [index for index, name in enumerate(JOINTS.names) if name.endswith(endings)]


def _midpoint(points: Mapping[str, Tensor], joint: str) -> Tensor:
    """Between the left and the right ``joint``."""
    return (points[f"left_{joint}"] + points[f"right_{joint}"]) / 2


def body_size(points: Mapping[str, Tensor]) -> Tensor:
    """The length of torso plus thigh plus shin, from joints ``[..., 3]`` by name."""
    torso = (_midpoint(points, "shoulder") - _midpoint(points, "hip")).norm(dim=-1)
    both_legs = sum((points[start] - points[end]).norm(dim=-1) for start, end in _LEG_BONES)
    return torso + both_legs / 2


@functools.cache
def _face_offsets() -> dict[str, Tensor]:
    """From between the bundled body's shoulders to its head and face, in units of its size."""
    body = Body.default().to(dtype=torch.float64)
    joints = dict(zip(body.rig.skeleton.names, body.rig.joints, strict=True))
    face = {name: body.rig.keypoints[name] @ body.vertices for name in ("nose", *_EYES_AND_EARS)}
    face["head"] = joints["head"] + body.vertices.new_tensor([0, HEAD_ABOVE_JOINT, 0])

    shoulders = _midpoint(joints, "shoulder")
    size = body_size(joints)
    return {name: (point - shoulders) / size for name, point in face.items()}


class _Motion(NamedTuple):
    """The ``J`` joints of a rig over ``T`` frames, in the world's axes."""

    rest: Tensor
    """``[J, 3]``."""
    rotations: Tensor
    """``[T, J, 3, 3]``, from ``rest``."""
    positions: Tensor
    """``[T, J, 3]``."""

    def attached_point(self, point: Tensor, bone: int) -> Tensor:
        """``[T, 3]``: the trajectory of a point of the rest pose that is fixed to ``bone``."""
        return self.positions[:, bone] + rotate(self.rotations[:, bone], point - self.rest[bone])


def _legs_point_up(points: Mapping[str, Tensor]) -> bool:
    hips = _midpoint(points, "hip")
    legs = _midpoint(points, "ankle") - hips
    torso = _midpoint(points, "shoulder") - hips
    return bool(legs @ torso > 0)


def _world_motion(animation: Animation, indices: Mapping[str, int]) -> _Motion:
    rotations, positions = animation.world()
    rest = animation.rest_positions()
    named_rest = {name: rest[index] for name, index in indices.items()}
    if _legs_point_up(named_rest) and len(positions):
        # iClone's rest pose is not a human pose, so the first frame stands in for it.
        return _Motion(positions[0], rotations @ rotations[0].mT, positions)
    return _Motion(rest, rotations, positions)


def _nearest_spine_bone(skeleton: Skeleton, rest: Tensor, head: int, point: Tensor) -> int:
    """Of the head and its ancestors, the joint that is nearest to ``point`` at rest."""
    chain = [head]
    while skeleton.parents[chain[-1]] >= 0:
        chain.append(skeleton.parents[chain[-1]])
    return min(chain, key=lambda joint: float((rest[joint] - point).norm()))


def _body_axes(rest: Mapping[str, Tensor], up: Tensor) -> Tensor:
    """``[3, 3]``: the person's left, up and front at rest, as columns."""
    # A spine leans a little at rest and a head does not, so `up` snaps to a nearby world axis.
    is_near_an_axis = up.abs().max() > 0.9
    left = rest["left_hip"] - rest["right_hip"]
    return rotation_from_axes(up.round() if is_near_an_axis else up, left, "yx")


def _has_another_axis_up(joints: Tensor, up_at_rest: Tensor) -> bool:
    """Whether the file's up axis is not Y, judged from its joints ``[T, 21, 3]``.

    Then the torso is horizontal at rest, and on average stays nearer to that direction than to Y.
    """
    mean_torso = joints[:, JOINTS.index("thorax")].mean(0)
    return bool(up_at_rest[1].abs() < 0.1 and mean_torso @ up_at_rest > mean_torso[1])


def standard_joints(
    animation: Animation, joint_map: Mapping[str, str] | None = None, unit: float | None = None
) -> Tensor:
    """``[T, 21, 3]`` in the layout :data:`JOINTS`: metres, Y up, with the pelvis at 0.

    Args:
        joint_map: For an unknown rig, its name for each limb joint and the head.
        unit: Metres for one unit of the file. By default the person gets :data:`STANDARD_SIZE`.
    """
    indices = match_joints(animation.names, joint_map)
    motion = _world_motion(animation, indices)
    rest = {name: motion.rest[index] for name, index in indices.items()}
    size = body_size(rest)
    if not size > 0:
        raise ValueError("its bones have no length")

    hips = _midpoint(rest, "hip")
    shoulders = _midpoint(rest, "shoulder")
    waist = (hips + shoulders) / 2
    up = functional.normalize(shoulders - hips, dim=0)
    axes = _body_axes(rest, up)
    head_bone = indices["head"]
    spine_bone = _nearest_spine_bone(animation.skeleton, motion.rest, head_bone, waist)

    points = {name: motion.positions[:, index] for name, index in indices.items()}
    for name, offset in _face_offsets().items():
        points[name] = motion.attached_point(shoulders + size * axes @ offset, head_bone)
    points["spine"] = motion.attached_point(waist, spine_bone)
    points["pelvis"] = _midpoint(points, "hip")
    points["thorax"] = _midpoint(points, "shoulder")

    joints = torch.stack([points[name] - points["pelvis"] for name in JOINTS.names], 1)
    if _has_another_axis_up(joints, up):
        joints = joints @ axes
    metres_per_unit = STANDARD_SIZE / size if unit is None else unit
    return (joints * metres_per_unit).float()
