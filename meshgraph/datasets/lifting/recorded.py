"""Pairs of 2D keypoints and 3D joints."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshgraph.graphs import Skeleton


class Poses(NamedTuple):
    """Keypoints ``[B, J, 3]`` with confidence, and joints in metres and camera axes."""

    keypoints: Tensor
    joints: Tensor


def generator(*seeds: int) -> torch.Generator:
    """A generator of its own for each combination of seeds."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(seeds).generate_state(1)[0]))


def frame_coordinates(pixels: Tensor, width: float, height: float) -> Tensor:
    """The papers' input ``[..., 3]``: x from -1 to 1 across the image, y to scale, and confidence
    1.
    """
    points = (2 * pixels - pixels.new_tensor([width, height])) / width
    return torch.nn.functional.pad(points, (0, 1), value=1.0).float()


@functools.lru_cache(2)
def _epoch_order(count: int, seed: int, epoch: int) -> Tensor:
    return torch.randperm(count, generator=generator(seed, epoch))


@dataclass(eq=False)
class RecordedPoses:
    """A fixed set of poses, each of which belongs to a group such as an action.

    Attributes:
        skeleton: The layout of both keypoints and joints.
        groups: ``[B]``, each pose's place in ``group_names``.
    """

    skeleton: Skeleton
    poses: Poses
    groups: Tensor
    group_names: list[str]

    @classmethod
    def join(cls, skeleton: Skeleton, parts: list[tuple[str, Poses]]) -> "RecordedPoses":
        """One set from named parts. Parts with the same name form a group."""
        names = sorted({name for name, _ in parts})
        groups = torch.cat(
            [torch.full((len(poses.joints),), names.index(name)) for name, poses in parts]
        )
        columns = zip(*(poses for _, poses in parts), strict=True)
        return cls(
            skeleton, Poses(*(torch.cat(column).float() for column in columns)), groups, names
        )

    def batch(self, seed: int, step: int, size: int) -> Poses:
        """A training batch that depends on its arguments alone.

        Each epoch visits every pose once.
        """
        count = len(self.groups)
        places = torch.arange(step * size, (step + 1) * size)
        epochs = (places // count).unique().tolist()
        chosen = torch.cat(
            [_epoch_order(count, seed, e)[places[places // count == e] % count] for e in epochs]
        )
        return Poses(self.poses.keypoints[chosen], self.poses.joints[chosen])

    def fixed(self) -> "RecordedPoses":
        """The poses to evaluate on."""
        return self
