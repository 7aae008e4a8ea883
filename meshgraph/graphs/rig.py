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

    def _stack_by_name(self, rotvecs: Mapping[str, Tensor | Sequence[float]]) -> Tensor:
        """``[..., R, 3]``, with zeros for the joints that are not named."""
        rows = [self.joints.new_zeros(3)] * len(self.skeleton)
        for name, rotvec in rotvecs.items():
            rows[self.skeleton.index(name)] = torch.as_tensor(rotvec).to(self.joints)
        return torch.stack(torch.broadcast_tensors(*rows), -2)

    def _to_matrices(self, rotations: Rotations) -> Tensor:
        """``[..., R, 3, 3]``."""
        if isinstance(rotations, Mapping):
            rotations = self._stack_by_name(rotations)
        rotations = torch.as_tensor(rotations).to(self.joints)

        num_joints = len(self.skeleton)
        if rotations.shape[-3:] == (num_joints, 3, 3):
            return rotations
        if rotations.shape[-2:] == (num_joints, 3):
            return roma.rotvec_to_rotmat(rotations)
        raise ValueError(
            f"the rig has {num_joints} joints, so rotations must have shape "
            f"[..., {num_joints}, 3] or [..., {num_joints}, 3, 3], got {list(rotations.shape)}"
        )

    def _apply_shape(self, vertices: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
        """The vertices and joints at rest, with the shape coefficients ``[..., S]``."""
        shape = torch.as_tensor(shape).to(self.joints)
        if shape.dim() == 0 or shape.shape[-1] > len(self.shapes):
            raise ValueError(
                f"shape must be [..., S] with S up to {len(self.shapes)}, got {list(shape.shape)}"
            )

        num_shapes = shape.shape[-1]
        vertices = vertices + torch.tensordot(shape, self.shapes[:num_shapes], dims=1)
        joints = self.joints + torch.tensordot(shape, self.joint_shapes[:num_shapes], dims=1)
        return vertices, joints

    def pose(self, vertices: Tensor, rotations: Rotations, shape: Tensor | None) -> Posed:
        """See :meth:`meshgraph.graphs.Body.pose`."""
        local_rotations = self._to_matrices(rotations)
        rest_joints = self.joints
        if shape is not None:
            vertices, rest_joints = self._apply_shape(vertices, shape)

        if self.correctives is not None:
            below_root = local_rotations[..., 1:, :, :]
            pose_features = (below_root - torch.eye(3).to(rest_joints)).flatten(-3)
            vertices = vertices + torch.tensordot(pose_features, self.correctives, dims=1)

        world_rotations, joints = forward_kinematics(
            local_rotations, rest_joints, self.skeleton.parents
        )
        posed = linear_blend_skinning(vertices, self.skinning, rest_joints, world_rotations, joints)
        return Posed(posed, joints)

    def __repr__(self) -> str:
        return f"Rig(joints={len(self.skeleton)}, shapes={len(self.shapes)})"
