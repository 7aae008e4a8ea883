"""A skeleton of fixed bones, grown from its root a bone at a time to follow moving points."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

from meshgraph.geometry.orientations import rotate, rotation_from_axes, swing
from meshgraph.graphs import Skeleton
from meshgraph.io import Animation
from meshgraph.keypoints.time_filters import blur_in_time

X_AXIS, Y_AXIS, Z_AXIS = torch.eye(3, dtype=torch.float64)
SHORTEST_BONE = 0.02  # metres; Blender cannot hold a bone of no length
TWIST_BLUR_SECONDS = 0.07

# The hinge axis of an elbow or knee is the normal of the plane through the limb's two bones. That
# is undefined for a nearly straight limb, and flipped for one bent slightly backwards. So its
# weight is 0 up to a minimum bend, and rises to 1 over a further _BEND_RAMP. All are in radians.
_MIN_BEND = 0.2
_MIN_BACKWARD_BEND = 0.6
_BEND_RAMP = 0.3

# A limb bends backwards if the cosine between that normal and the untwisted hinge is below this.
_BACKWARD_COSINE = -0.5


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _smooth_twist(direction: Tensor, side: Tensor, sigma: float) -> Tensor:
    """``side`` ``[T, 3]``, at right angles to a bone's ``direction``, with its twist blurred."""
    # Where each frame's side axis would be in the next frame if the bone did not twist.
    untwisted = rotate(swing(direction[:-1], direction[1:]), side[:-1])
    sine = _dot(cross(untwisted, side[1:]), direction[1:])
    cosine = _dot(untwisted, side[1:])
    twist_steps = torch.atan2(sine, cosine)
    twist = torch.cat([twist_steps.new_zeros(1, 1), twist_steps]).cumsum(0)

    correction = torch.from_numpy(blur_in_time(twist.numpy(), sigma)) - twist
    return side * correction.cos() + cross(direction, side) * correction.sin()


@dataclass
class FittedJoint:
    """A joint at rest and over time.

    Attributes:
        parent: Its name, or ``None`` for the root.
        offset: ``[3]``, from the parent at rest.
        position: ``[T, 3]`` in the world.
        rotation: ``[T, 3, 3]`` in the world. Its columns are the joint's axes.
        end_site: ``[3]``, the offset of the tip if the joint ends a chain.
    """

    parent: str | None
    offset: Tensor
    position: Tensor
    rotation: Tensor
    end_site: Tensor | None = None


class FittedSkeleton:
    """The joints so far, by name and with parents first.

    In its methods, targets and directions are ``[T, 3]`` in the world. ``rest_direction`` and
    ``rest_side`` are ``[3]``: where a bone points at rest, and an axis at right angles to that.
    """

    def __init__(self, root: str, position: Tensor, rotation: Tensor, fps: float) -> None:
        self.joints = {root: FittedJoint(None, position.new_zeros(3), position, rotation)}
        self.fps = fps

    def add(self, name: str, parent: str, offset: Tensor) -> None:
        """Adds a joint, which turns with its parent until it is oriented."""
        start = self.joints[parent]
        position = start.position + rotate(start.rotation, offset)
        self.joints[name] = FittedJoint(parent, offset, position, start.rotation)

    def bone_to(self, name: str, target: Tensor) -> tuple[Tensor, Tensor]:
        """The direction from a joint to ``target``, and their median distance."""
        bone = target - self.joints[name].position
        length = bone.norm(dim=-1).median().clamp(min=SHORTEST_BONE)
        return normalize(bone, dim=-1), length

    def orient(
        self, name: str, rest_direction: Tensor, direction: Tensor, rest_side: Tensor, side: Tensor
    ) -> None:
        """Turns a joint so that its bone has ``direction``, and its side axis is near ``side``."""
        # The rotation's y axis is the part of `side` at right angles to the bone.
        side = rotation_from_axes(direction, side)[..., 1]
        side = _smooth_twist(direction, side, TWIST_BLUR_SECONDS * self.fps)
        self.joints[name].rotation = (
            rotation_from_axes(direction, side) @ rotation_from_axes(rest_direction, rest_side).T
        )

    def _untwisted_side(
        self, name: str, rest_direction: Tensor, direction: Tensor, rest_side: Tensor
    ) -> Tensor:
        """Where a bone's side axis ends up if the bone takes the shortest way to ``direction``."""
        rotation = self.joints[name].rotation
        swing_rotation = swing(rotate(rotation, rest_direction), direction)
        return rotate(swing_rotation @ rotation, rest_side)

    def aim(self, name: str, child: str, target: Tensor, rest_direction: Tensor) -> None:
        """Swings a joint to aim at ``target``, and adds ``child`` there."""
        direction, length = self.bone_to(name, target)
        side = self._untwisted_side(name, rest_direction, direction, rest_side=Z_AXIS)
        self.orient(name, rest_direction, direction, rest_side=Z_AXIS, side=side)
        self.add(child, parent=name, offset=rest_direction * length)

    def add_limb(
        self,
        names: tuple[str, str, str],
        middle_target: Tensor,
        end_target: Tensor,
        rest_direction: Tensor,
        rest_hinge: Tensor,
    ) -> None:
        """Aims an arm or leg. While it is bent, its upper bone twists to bend it about its hinge.

        Args:
            names: The joint that it starts at, then the middle and end joints, which are added.
            rest_hinge: The axis of the elbow or knee at rest.
        """
        start, middle, end = names
        upper_direction, length = self.bone_to(start, middle_target)
        lower_direction = normalize(end_target - middle_target, dim=-1)
        bend = _dot(upper_direction, lower_direction).clamp(-1, 1).acos()

        untwisted_hinge = self._untwisted_side(start, rest_direction, upper_direction, rest_hinge)
        plane_normal = normalize(cross(upper_direction, lower_direction), dim=-1)
        bends_backwards = _dot(plane_normal, untwisted_hinge) < _BACKWARD_COSINE
        min_bend = torch.where(bends_backwards, _MIN_BACKWARD_BEND, _MIN_BEND)
        plane_weight = ((bend - min_bend) / _BEND_RAMP).clamp(0, 1)
        hinge = untwisted_hinge.lerp(plane_normal, plane_weight)

        self.orient(start, rest_direction, upper_direction, rest_side=rest_hinge, side=hinge)
        self.add(middle, parent=start, offset=rest_direction * length)
        self.aim(middle, child=end, target=end_target, rest_direction=rest_direction)

    def _local_rotation(self, joint: FittedJoint) -> Tensor:
        if joint.parent is None:
            return joint.rotation
        return self.joints[joint.parent].rotation.mT @ joint.rotation

    def to_animation(self) -> Animation:
        names = list(self.joints)
        joints = list(self.joints.values())
        parents = [-1 if joint.parent is None else names.index(joint.parent) for joint in joints]
        end_sites = {
            index: joint.end_site
            for index, joint in enumerate(joints)
            if joint.end_site is not None
        }
        return Animation(
            skeleton=Skeleton(names, parents),
            offsets=torch.stack([joint.offset for joint in joints]),
            rotations=torch.stack([self._local_rotation(joint) for joint in joints], 1),
            translations={0: joints[0].position},
            end_sites=end_sites,
            fps=self.fps,
        )
