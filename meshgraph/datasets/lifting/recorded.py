"""Fixed sets of 2D keypoints with their 3D joints."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.seeding import generator
from meshgraph.graphs import Skeleton


class Poses(NamedTuple):
    """``B`` poses of ``J`` joints."""

    keypoints: Tensor
    """``[B, J, 3]``: x, y and confidence."""
    joints: Tensor
    """``[B, J, 3]``, in metres and camera axes."""


def frame_coordinates(pixels: Tensor, width: float, height: float) -> Tensor:
    """From pixels ``[..., 2]`` to the keypoints ``[..., 3]`` that the papers' lifters take.

    x runs from -1 to 1 across the image, y has the same scale, and the confidence is 1.
    """
    points = (2 * pixels - pixels.new_tensor([width, height])) / width
    return functional.pad(points, (0, 1), value=1.0).float()


@functools.lru_cache(2)  # a batch may straddle two epochs
def _epoch_order(num_poses: int, seed: int, epoch: int) -> Tensor:
    return torch.randperm(num_poses, generator=generator(seed, epoch))


@dataclass(eq=False)
class RecordedPoses:
    """A fixed set of poses, each of which belongs to a group such as an action.

    Attributes:
        skeleton: The layout of both keypoints and joints.
        groups: ``[B]``, each pose's index in ``group_names``.
    """

    skeleton: Skeleton
    poses: Poses
    groups: Tensor
    group_names: list[str]

    @classmethod
    def join(cls, skeleton: Skeleton, parts: list[tuple[str, Poses]]) -> "RecordedPoses":
        """One set from named parts. Parts with the same name form a group."""
        group_names = sorted({name for name, _ in parts})
        groups = [torch.full((len(part.joints),), group_names.index(name)) for name, part in parts]
        poses = Poses(
            keypoints=torch.cat([part.keypoints for _, part in parts]).float(),
            joints=torch.cat([part.joints for _, part in parts]).float(),
        )
        return cls(skeleton, poses, torch.cat(groups), group_names)

    def batch(self, seed: int, step: int, size: int) -> Poses:
        """A training batch that depends on its arguments alone.

        Each epoch visits every pose once.
        """
        num_poses = len(self.groups)
        positions_in_run = torch.arange(step * size, (step + 1) * size)
        epochs = positions_in_run // num_poses
        positions_in_epoch = positions_in_run % num_poses

        indices = torch.empty_like(positions_in_run)
        for epoch in epochs.unique().tolist():
            in_epoch = epochs == epoch
            indices[in_epoch] = _epoch_order(num_poses, seed, epoch)[positions_in_epoch[in_epoch]]
        return Poses(self.poses.keypoints[indices], self.poses.joints[indices])

    def fixed(self) -> "RecordedPoses":
        """The poses to evaluate on."""
        return self
