"""Fits a skeleton of fixed bones, with Mixamo's joint names and a T-pose at rest, to moving joints.

Each bone aims at its target from where the fitted skeleton has put its start, so errors do not add
up along a limb.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from meshgraph.geometry.euler import euler_to_rotmat
from meshgraph.geometry.orientations import rotate, rotation_from_axes
from meshgraph.graphs import Skeleton
from meshgraph.io import Animation
from meshgraph.keypoints.time_filters import blur_in_time
from meshgraph.pipelines.fitted_skeleton import (
    SHORTEST_BONE,
    TWIST_BLUR_SECONDS,
    X_AXIS,
    Y_AXIS,
    Z_AXIS,
    FittedSkeleton,
)

type _Targets = dict[str, Tensor]  # the positions [T, 3] of each joint of h36m17

FITTED_NAMES = {
    "pelvis": "Hips",
    "spine": "Spine1",
    "thorax": "Neck",
    "head": "Head",
    "left_hip": "LeftUpLeg",
    "left_knee": "LeftLeg",
    "left_ankle": "LeftFoot",
    "left_shoulder": "LeftArm",
    "left_elbow": "LeftForeArm",
    "left_wrist": "LeftHand",
    "right_hip": "RightUpLeg",
    "right_knee": "RightLeg",
    "right_ankle": "RightFoot",
    "right_shoulder": "RightArm",
    "right_elbow": "RightForeArm",
    "right_wrist": "RightHand",
}
"""The fitted joint that stands for each joint of ``h36m17`` but the nose."""

_NOSE_PITCH = math.radians(23)  # how far the nose lies below the head joint in the training data
_MIN_NOSE_FORWARD = 0.2  # the least z of the nose's direction, so the head never faces backwards

# Sizes that the joints do not show, in metres.
_HEAD_HEIGHT = 0.13
_HAND_LENGTH = 0.15
_TOE_LENGTH = 0.06
_ANKLE_TO_TOE = 0.13 * Z_AXIS - 0.06 * Y_AXIS


def _fit_torso(targets: _Targets, fps: float) -> FittedSkeleton:
    """A new skeleton, from the hips up to the head."""
    hip_line = normalize(targets["left_hip"] - targets["right_hip"], dim=-1)
    hips_rotation = rotation_from_axes(hip_line, targets["spine"] - targets["pelvis"])
    fit = FittedSkeleton("Hips", targets["pelvis"], hips_rotation, fps)

    fit.add("Spine", parent="Hips", offset=SHORTEST_BONE * Y_AXIS)
    fit.aim("Spine", child="Spine1", target=targets["spine"], rest_direction=Y_AXIS)

    shoulder_line = normalize(targets["left_shoulder"] - targets["right_shoulder"], dim=-1)
    direction, length = fit.bone_to("Spine1", targets["thorax"])
    fit.orient("Spine1", Y_AXIS, direction, rest_side=X_AXIS, side=shoulder_line)
    fit.add("Spine2", parent="Spine1", offset=Y_AXIS * length / 2)
    fit.add("Neck", parent="Spine2", offset=Y_AXIS * length / 2)
    fit.aim("Neck", child="Head", target=targets["head"], rest_direction=Y_AXIS)
    return fit


def _orient_head(fit: FittedSkeleton, targets: _Targets) -> None:
    """The nose gives the head's yaw and pitch relative to the chest; the neck gives its roll."""
    chest = fit.joints["Spine2"].rotation
    nose_direction = normalize(targets["nose"] - targets["head"], dim=-1)
    nose_x, nose_y, nose_z = rotate(chest.mT, nose_direction).T
    neck_direction = fit.joints["Neck"].rotation[..., 1]  # its y axis
    neck_x = rotate(chest.mT, neck_direction)[:, 0]

    yaw = torch.atan2(nose_x, nose_z.clamp(min=_MIN_NOSE_FORWARD))
    pitch = -nose_y.clamp(-1, 1).asin() - _NOSE_PITCH
    roll = -neck_x.clamp(-1, 1).asin()
    angles = torch.stack([yaw, pitch, roll], 1)
    angles = torch.from_numpy(blur_in_time(angles.numpy(), TWIST_BLUR_SECONDS * fit.fps))

    head = fit.joints["Head"]
    head.rotation = chest @ euler_to_rotmat(angles, "YXZ")
    head.end_site = _HEAD_HEIGHT * Y_AXIS


def _add_arm(fit: FittedSkeleton, targets: _Targets, side: str) -> None:
    """``side`` is ``"Left"`` or ``"Right"``."""
    sign = 1 if side == "Left" else -1
    outwards = sign * X_AXIS
    collar = f"{side}Shoulder"

    collar_offset = fit.joints["Neck"].offset + SHORTEST_BONE * outwards
    fit.add(collar, parent="Spine2", offset=collar_offset)
    shoulder = targets[f"{side.lower()}_shoulder"]
    fit.aim(collar, child=f"{side}Arm", target=shoulder, rest_direction=outwards)

    fit.add_limb(
        (f"{side}Arm", f"{side}ForeArm", f"{side}Hand"),
        middle_target=targets[f"{side.lower()}_elbow"],
        end_target=targets[f"{side.lower()}_wrist"],
        rest_direction=outwards,
        rest_hinge=-sign * Y_AXIS,
    )
    fit.joints[f"{side}Hand"].end_site = _HAND_LENGTH * outwards


def _add_leg(fit: FittedSkeleton, targets: _Targets, side: str) -> None:
    """``side`` is ``"Left"`` or ``"Right"``."""
    hips = fit.joints["Hips"]
    hip_offsets = rotate(hips.rotation.mT, targets[f"{side.lower()}_hip"] - hips.position)
    fit.add(f"{side}UpLeg", parent="Hips", offset=hip_offsets.median(0).values)

    fit.add_limb(
        (f"{side}UpLeg", f"{side}Leg", f"{side}Foot"),
        middle_target=targets[f"{side.lower()}_knee"],
        end_target=targets[f"{side.lower()}_ankle"],
        rest_direction=-Y_AXIS,
        rest_hinge=X_AXIS,
    )
    fit.add(f"{side}ToeBase", parent=f"{side}Foot", offset=_ANKLE_TO_TOE)
    fit.joints[f"{side}ToeBase"].end_site = _TOE_LENGTH * Z_AXIS


def fit_animation(joints: Tensor, fps: float = 30.0) -> Animation:
    """An animation whose joints follow ``joints`` ``[T, 17, 3]`` (``h36m17``, metres, Y up).

    With all rotations zero it is a T-pose that faces +Z, with the left arm along +X. Joints say
    nothing of hands and feet, so those keep their rest angle to the forearm and shin.
    """
    joints = torch.as_tensor(joints).detach().cpu().double()
    if joints.shape[1:] != (17, 3) or not len(joints) or not joints.isfinite().all():
        raise ValueError(
            f"expected finite joints of shape [frames, 17, 3], got {list(joints.shape)}"
        )
    targets = dict(zip(Skeleton.named("h36m17").names, joints.unbind(1), strict=True))

    fit = _fit_torso(targets, fps)
    _orient_head(fit, targets)
    for side in ("Left", "Right"):
        _add_arm(fit, targets, side)
        _add_leg(fit, targets, side)
    return fit.to_animation()
