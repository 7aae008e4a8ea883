"""What shapes and poses a body: bones, skinning weights and blend shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import roma
import torch
from torch import Tensor

from meshgraph.geometry import Level, forward_kinematics, linear_blend_skinning
from meshgraph.graphs.skeleton import Skeleton

type Rotations = Tensor | Mapping[str, Tensor | Sequence[float]]


class Posed(NamedTuple):
    """Vertices ``[..., N, 3]`` and the rig's joints ``[..., R, 3]``, in metres."""

    vertices: Tensor
    joints: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Rig:
    """``R`` bones that move ``N`` vertices, and ``S`` directions in which their shape varies.

    Attributes:
        skeleton: The bones' joints.
        joints: ``[R, 3]``, at rest.
        skinning: ``[N, R]``, with rows that sum to 1.
        regressor: ``[R, N]``, which gives the joints from vertices.
        shapes: ``[S, N, 3]``, what one unit of each shape coefficient adds to the vertices.
        joint_shapes: ``[S, R, 3]``, the same for the joints.
        correctives: ``[9 (R - 1), N, 3]``, SMPL's pose-dependent offsets, if there are any.
        keypoints: A regressor ``[N]`` for each keypoint, as 2D annotations place it.
    """

    skeleton: Skeleton
    joints: Tensor
    skinning: Tensor
    regressor: Tensor
    shapes: Tensor
    joint_shapes: Tensor
    correctives: Tensor | None = None
    keypoints: dict[str, Tensor] = field(default_factory=dict)

    def resample(self, level: Level) -> "Rig":
        """The rig of a coarser mesh. The joints stay exactly where they are."""
        return replace(
            self,
            skinning=level.down(self.skinning),
            regressor=level.up.pull_back(self.regressor),
            shapes=level.down(self.shapes),
            correctives=None if self.correctives is None else level.down(self.correctives),
            keypoints={name: level.up.pull_back(row) for name, row in self.keypoints.items()},
        )

    def _matrices(self, rotations: Rotations) -> Tensor:
        count = len(self.skeleton)
        if isinstance(rotations, Mapping):
            rows = [self.joints.new_zeros(3)] * count
            for name, rotvec in rotations.items():
                rows[self.skeleton.index(name)] = torch.as_tensor(rotvec).to(self.joints)
            rotations = torch.stack(torch.broadcast_tensors(*rows), -2)
        rotations = torch.as_tensor(rotations).to(self.joints)
        if rotations.shape[-3:] == (count, 3, 3):
            return rotations
        if rotations.shape[-2:] != (count, 3):
            raise ValueError(
                f"the rig has {count} joints, so rotations must have shape [..., {count}, 3] or "
                f"[..., {count}, 3, 3], got {list(rotations.shape)}"
            )
        return roma.rotvec_to_rotmat(rotations)

    def pose(self, vertices: Tensor, rotations: Rotations, shape: Tensor | None) -> Posed:
        """See :meth:`meshgraph.graphs.Body.pose`."""
        matrices, rest = self._matrices(rotations), self.joints
        if shape is not None:
            shape = torch.as_tensor(shape).to(rest)
            if shape.dim() == 0 or shape.shape[-1] > len(self.shapes):
                raise ValueError(
                    f"shape must be [..., S] with S up to {len(self.shapes)}, "
                    f"got {list(shape.shape)}"
                )
            vertices = vertices + torch.tensordot(shape, self.shapes[: shape.shape[-1]], 1)
            rest = rest + torch.tensordot(shape, self.joint_shapes[: shape.shape[-1]], 1)
        if self.correctives is not None:
            bends = (matrices[..., 1:, :, :] - torch.eye(3).to(rest)).flatten(-3)
            vertices = vertices + torch.tensordot(bends, self.correctives, 1)
        world, joints = forward_kinematics(matrices, rest, self.skeleton.parents)
        world = world.expand(*joints.shape, 3)
        return Posed(linear_blend_skinning(vertices, self.skinning, rest, world, joints), joints)

    def __repr__(self) -> str:
        return f"Rig(joints={len(self.skeleton)}, shapes={len(self.shapes)})"
