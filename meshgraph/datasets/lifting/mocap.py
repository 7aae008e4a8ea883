"""A folder of BVH files, seen through random cameras."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from meshgraph.datasets.lifting import variation, views
from meshgraph.datasets.lifting.recorded import Poses, RecordedPoses, generator
from meshgraph.datasets.lifting.rigs import JOINTS, standard_joints
from meshgraph.graphs import Skeleton
from meshgraph.io import read_bvh

_FPS = 30  # faster recordings are thinned to about this


def _part(paths: list[Path], root: Path, part: str, held_out: Sequence[str]) -> list[Path]:
    if part not in ("all", "train", "validation"):
        raise ValueError(f"part must be 'all', 'train' or 'validation', got {part!r}")
    if part == "all" or len(paths) == 1:
        return paths
    chosen = {p for p in paths if p.relative_to(root).parts[0] in map(str, held_out)} or set(
        paths[-1::-10]
    )
    return [path for path in paths if (path in chosen) == (part == "validation")]


class MocapPoses:
    """Every frame of every BVH file below a folder. Rigs are matched by name.

    Args:
        root: The folder. Each of its subfolders counts as a subject, and a subject is drawn with a
            chance that grows as the square root of its frames.
        part: ``"all"``, or the ``"train"`` or ``"validation"`` files.
        held_out: The subfolders that are for validation; by default every tenth file is.
        joint_map: For an unknown rig, its name for each limb joint and the head.
        unit: Metres for one unit of the files. By default everyone is scaled to a standard size.
        augment: For training batches, from 0 to 1: how often bodies, poses and views are varied.
            Above 0, keypoints are also noisy or missing at times.
        views: For evaluation, the number of fixed cameras on each frame.
        noise: For evaluation, the keypoints' standard deviation as a share of body height.
        missing: For evaluation, how many random COCO keypoints each pose lacks.
        limbs_only: For evaluation, whether only the twelve limb joints are given.
    """

    skeleton = JOINTS

    def __init__(
        self,
        root: str | os.PathLike[str],
        part: str = "all",
        held_out: Sequence[str] = (),
        joint_map: Mapping[str, str] | None = None,
        unit: float | None = None,
        augment: float = 0.0,
        views: int = 1,
        noise: float = 0.0,
        missing: int = 0,
        limbs_only: bool = False,
    ) -> None:
        root = Path(root)
        paths = sorted(
            p for p in root.rglob("*") if p.suffix.lower() == ".bvh" and not p.name.startswith(".")
        )
        if not paths or not (paths := _part(paths, root, part, held_out)):
            raise ValueError(f"there are no .bvh files for the part {part!r} in {root}")
        clips, self.subjects = [], []
        for path in tqdm(paths, "reading BVH", leave=False, disable=None):
            animation = read_bvh(path)
            try:
                clips.append(
                    standard_joints(animation, joint_map, unit)[
                        :: max(1, round(animation.fps / _FPS))
                    ]
                )
            except ValueError as error:
                raise ValueError(f"cannot use {path}: {error}") from error
            self.subjects += [path.relative_to(root).parent.as_posix()] * len(clips[-1])
        if not self.subjects:
            raise ValueError(f"the .bvh files in {root} have no frames")
        self.poses, frames = torch.cat(clips), Counter(self.subjects)
        self._cumulative = torch.tensor(
            [frames[name] ** -0.5 for name in self.subjects], dtype=torch.float64
        ).cumsum(0)
        self.augment, self.views, self.noise, self.missing, self.limbs_only = (
            augment,
            views,
            noise,
            missing,
            limbs_only,
        )

    def draw(self, random: torch.Generator, size: int) -> Tensor:
        """Random poses ``[size, 21, 3]``, half of them mirrored."""
        draws = torch.rand(size, generator=random, dtype=torch.float64) * self._cumulative[-1]
        return variation.mirror(self.poses[torch.searchsorted(self._cumulative, draws)], random)

    def batch(self, seed: int, step: int, size: int) -> Poses:
        """A training batch that depends on its arguments alone."""
        random = generator(seed, step)
        poses = self.draw(random, size)
        if self.augment:
            poses = variation.vary(poses, random, self.augment)
        joints, distance = views.random_view(poses, random, self.augment)
        points, missing = (
            views.project(joints, distance),
            torch.zeros(size, len(JOINTS), 1, dtype=torch.bool),
        )
        if self.augment:
            points, missing = views.detector_faults(points, random)
        return Poses(_keypoints(points, missing), joints)

    def fixed(self) -> RecordedPoses:
        """Every frame through the same seeded cameras each time, whatever the other options."""
        random = generator(0)
        joints, distance = views.random_view(self.poses.repeat(self.views, 1, 1), random)
        points = views.project(joints, distance)
        points = points + self.noise * views.BODY_HEIGHT * torch.randn(
            points.shape, generator=random
        )
        given = (
            views.LIMBS
            if self.limbs_only
            else [JOINTS.index(name) for name in Skeleton.named("coco17").names]
        )
        missing = views.drop_joints(len(points), self.missing, random, given)
        if self.limbs_only:
            missing[:, [joint for joint in range(len(JOINTS)) if joint not in given]] = True
        names = sorted(set(self.subjects))
        groups = torch.tensor([names.index(name) for name in self.subjects]).repeat(self.views)
        return RecordedPoses(JOINTS, Poses(_keypoints(points, missing), joints), groups, names)


def _keypoints(points: Tensor, missing: Tensor) -> Tensor:
    return torch.cat([points, (~missing).float()], -1)
