"""Fits a skeleton of fixed bones, with Mixamo's joint names and a T-pose at rest, to moving joints.

Each bone aims at its target from where the fitted skeleton has put its start, so errors do not add
up along a limb.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from meshgraph.geometry.euler import euler_to_rotmat
from meshgraph.geometry.frames import frame, rotate, swing
from meshgraph.graphs import Skeleton
from meshgraph.io import Animation
from meshgraph.keypoints.time_filters import blur

_X, _Y, _Z = torch.eye(3, dtype=torch.float64)
_STUB = 0.02  # metres; Blender cannot hold a bone of no length
_NOSE_PITCH = math.radians(23)  # how far the nose lies below the head joint in the training data
_TWIST_SECONDS = 0.07

FITTED_NAMES = {"pelvis": "Hips", "spine": "Spine1", "thorax": "Neck", "head": "Head"} | {
    f"{side.lower()}_{joint}": side + bone
    for side in ("Left", "Right")
    for joint, bone in {
        "hip": "UpLeg",
        "knee": "Leg",
        "ankle": "Foot",
        "shoulder": "Arm",
        "elbow": "ForeArm",
        "wrist": "Hand",
    }.items()
}
"""The fitted joint that stands for each joint of ``h36m17`` but the nose."""


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _steady(direction: Tensor, axis: Tensor, sigma: float) -> Tensor:
    """``axis``, at right angles to a bone's ``direction``, with its twist smoothed."""
    carried = rotate(swing(direction[:-1], direction[1:]), axis[:-1])
    steps = torch.atan2(
        _dot(torch.linalg.cross(carried, axis[1:]), direction[1:]), _dot(carried, axis[1:])
    )
    twist = torch.cat([steps.new_zeros(1, 1), steps]).cumsum(0)
    extra = torch.from_numpy(blur(twist.numpy(), sigma)) - twist
    return axis * extra.cos() + torch.linalg.cross(direction, axis) * extra.sin()


class _Fit:
    """The skeleton so far: each joint's parent and offset, and its place and axes over time."""

    def __init__(self, targets: dict[str, Tensor], fps: float) -> None:
        self.targets, self.fps = targets, fps
        self.parents: dict[str, str] = {}
        self.offsets = {"Hips": torch.zeros(3, dtype=torch.float64)}
        self.places = {"Hips": targets["pelvis"]}
        self.axes: dict[str, Tensor] = {}
        self.tips: dict[str, Tensor] = {}

    def add(self, name: str, parent: str, offset: Tensor) -> None:
        self.parents[name], self.offsets[name], self.axes[name] = parent, offset, self.axes[parent]
        self.places[name] = self.places[parent] + rotate(self.axes[parent], offset)

    def towards(self, joint: str, target: str) -> tuple[Tensor, Tensor]:
        """The direction from a fitted joint to a target, and their usual distance."""
        reach = self.targets[target] - self.places[joint]
        return normalize(reach, dim=-1), reach.norm(dim=-1).median().clamp(min=_STUB)

    def orient(
        self, joint: str, rest: Tensor, direction: Tensor, side: Tensor, towards: Tensor
    ) -> None:
        """Takes a bone's ``rest`` axis to ``direction``, and its ``side`` axis near ``towards``."""
        axis = _steady(direction, frame(direction, towards)[..., 1], _TWIST_SECONDS * self.fps)
        self.axes[joint] = frame(direction, axis) @ frame(rest, side).T

    def untwisted(self, joint: str, rest: Tensor, direction: Tensor, side: Tensor) -> Tensor:
        """Where a bone's ``side`` axis ends up if it takes the shortest way to ``direction``."""
        return rotate(swing(rotate(self.axes[joint], rest), direction) @ self.axes[joint], side)

    def aim(self, joint: str, target: str, child: str, rest: Tensor) -> None:
        """Swings a joint to aim at ``target``, and adds its child there."""
        direction, length = self.towards(joint, target)
        self.orient(joint, rest, direction, _Z, self.untwisted(joint, rest, direction, _Z))
        self.add(child, joint, rest * length)

    def limb(self, joints: list[str], targets: list[str], rest: Tensor, hinge: Tensor) -> None:
        """An arm or leg. While it is bent, its upper bone twists to bend it about ``hinge``."""
        upper, lower, end = joints
        direction, length = self.towards(upper, targets[0])
        untwisted = self.untwisted(upper, rest, direction, hinge)
        onward = normalize(self.targets[targets[1]] - self.targets[targets[0]], dim=-1)
        normal = torch.linalg.cross(direction, onward)
        # A nearly straight limb shows no plane, and one bent slightly backwards the wrong one.
        least = torch.where(_dot(normalize(normal, dim=-1), untwisted) < -0.5, 0.6, 0.2)
        trust = ((_dot(direction, onward).clamp(-1, 1).acos() - least) / 0.3).clamp(0, 1)
        self.orient(upper, rest, direction, hinge, untwisted.lerp(normalize(normal, dim=-1), trust))
        self.add(lower, upper, rest * length)
        self.aim(lower, targets[1], end, rest)

    def trunk(self) -> None:
        at = self.targets
        hips, shoulders = (
            normalize(at[f"left_{j}"] - at[f"right_{j}"], dim=-1) for j in ("hip", "shoulder")
        )
        self.axes["Hips"] = frame(hips, at["spine"] - at["pelvis"])
        self.add("Spine", "Hips", _STUB * _Y)
        self.aim("Spine", "spine", "Spine1", _Y)
        direction, length = self.towards("Spine1", "thorax")
        self.orient("Spine1", _Y, direction, _X, shoulders)
        self.add("Spine2", "Spine1", _Y * length / 2)
        self.add("Neck", "Spine2", _Y * length / 2)
        self.aim("Neck", "head", "Head", _Y)
        # The nose gives the head's heading and pitch against the chest, and the neck its roll.
        x, y, z = rotate(self.axes["Spine2"].mT, normalize(at["nose"] - at["head"], dim=-1)).T
        roll = -rotate(self.axes["Spine2"].mT, self.axes["Neck"][..., 1])[:, 0].clamp(-1, 1).asin()
        angles = [torch.atan2(x, z.clamp(min=0.2)), -y.clamp(-1, 1).asin() - _NOSE_PITCH, roll]
        steady = blur(torch.stack(angles, 1).numpy(), _TWIST_SECONDS * self.fps)
        self.axes["Head"] = self.axes["Spine2"] @ euler_to_rotmat(torch.from_numpy(steady), "YXZ")
        self.tips["Head"] = 0.13 * _Y

    def side(self, side: str, sign: int) -> None:
        def targets(*joints: str) -> list[str]:
            return [f"{side.lower()}_{joint}" for joint in joints]

        self.add(f"{side}Shoulder", "Spine2", self.offsets["Neck"] + sign * _STUB * _X)
        self.aim(f"{side}Shoulder", f"{side.lower()}_shoulder", f"{side}Arm", sign * _X)
        self.limb(
            [f"{side}Arm", f"{side}ForeArm", f"{side}Hand"],
            targets("elbow", "wrist"),
            sign * _X,
            -sign * _Y,
        )
        self.tips[f"{side}Hand"] = 0.15 * sign * _X
        hip = self.targets[f"{side.lower()}_hip"] - self.places["Hips"]
        self.add(f"{side}UpLeg", "Hips", rotate(self.axes["Hips"].mT, hip).median(0).values)
        self.limb([f"{side}UpLeg", f"{side}Leg", f"{side}Foot"], targets("knee", "ankle"), -_Y, _X)
        self.add(f"{side}ToeBase", f"{side}Foot", 0.13 * _Z - 0.06 * _Y)
        self.tips[f"{side}ToeBase"] = 0.06 * _Z


def fit_animation(joints: Tensor, fps: float = 30.0) -> Animation:
    """An animation whose joints follow ``joints`` ``[T, 17, 3]`` (``h36m17``, metres, Y up).

    With all rotations zero it is a T-pose that faces +Z, with the left arm along +X. Joints say
    nothing of hands and feet, so those keep their rest angle to the forearm and shin.
    """
    joints = torch.as_tensor(joints).detach().cpu().double()
    if (
        joints.dim() != 3
        or joints.shape[1:] != (17, 3)
        or not len(joints)
        or not joints.isfinite().all()
    ):
        raise ValueError(
            f"expected finite joints of shape [frames, 17, 3], got {list(joints.shape)}"
        )
    fit = _Fit(dict(zip(Skeleton.named("h36m17").names, joints.unbind(1), strict=True)), fps)
    fit.trunk()
    fit.side("Left", 1)
    fit.side("Right", -1)
    names = list(fit.offsets)
    skeleton = Skeleton(names, [-1, *(names.index(fit.parents[name]) for name in names[1:])])
    local = [
        fit.axes["Hips"],
        *(fit.axes[fit.parents[name]].mT @ fit.axes[name] for name in names[1:]),
    ]
    tips = {names.index(name): tip for name, tip in fit.tips.items()}
    return Animation(
        skeleton,
        torch.stack(list(fit.offsets.values())),
        torch.stack(local, 1),
        {0: fit.places["Hips"]},
        tips,
        fps,
    )
