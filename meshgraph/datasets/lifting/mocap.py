"""A folder of BVH files, seen through random cameras."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from meshgraph.datasets.lifting import variation
from meshgraph.datasets.lifting.detector_faults import (
    BODY_HEIGHT,
    detector_faults,
    drop_joints,
    with_confidence,
)
from meshgraph.datasets.lifting.recorded import Poses, RecordedPoses
from meshgraph.datasets.lifting.rigs import JOINTS, standard_joints
from meshgraph.datasets.lifting.views import project, random_view
from meshgraph.datasets.seeding import generator
from meshgraph.datasets.splits import check_part
from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.io import read_bvh

_FPS = 30  # faster recordings are subsampled to about this
_VALIDATION_STRIDE = 10  # one file in ten, unless subjects are held out


def _find_bvh_files(root: Path) -> list[Path]:
    visible = (path for path in root.rglob("*") if not path.name.startswith("."))
    return sorted(path for path in visible if path.suffix.lower() == ".bvh")


def _select_part(paths: list[Path], root: Path, part: str, held_out: Sequence[str]) -> list[Path]:
    check_part(part)
    if part == "all" or len(paths) == 1:
        return paths

    held_out_folders = {str(name) for name in held_out}  # a config may give numbers
    validation = {path for path in paths if path.relative_to(root).parts[0] in held_out_folders}
    if not validation:
        validation = set(paths[::-_VALIDATION_STRIDE])

    if part == "validation":
        return [path for path in paths if path in validation]
    return [path for path in paths if path not in validation]


def _read_clip(path: Path, joint_map: Mapping[str, str] | None, unit: float | None) -> Tensor:
    """``[T, 21, 3]``, at about 30 frames a second."""
    animation = read_bvh(path)
    try:
        stride = max(1, round(animation.fps / _FPS))
        return standard_joints(animation, joint_map, unit)[::stride]
    except ValueError as error:
        raise ValueError(f"cannot use {path}: {error}") from error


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
        self.augment = augment
        self.views = views
        self.noise = noise
        self.missing = missing
        self.limbs_only = limbs_only

        root = Path(root)
        paths = _select_part(_find_bvh_files(root), root, part, held_out)
        if not paths:
            raise ValueError(f"there are no .bvh files for the part {part!r} in {root}")

        clips = []
        self.subjects: list[str] = []  # the subject of each frame
        for path in tqdm(paths, "reading BVH", leave=False, disable=None):
            clip = _read_clip(path, joint_map, unit)
            clips.append(clip)
            self.subjects += [path.relative_to(root).parent.as_posix()] * len(clip)
        if not self.subjects:
            raise ValueError(f"the .bvh files in {root} have no frames")
        self.poses = torch.cat(clips)

        frames_per_subject = Counter(self.subjects)
        weights = [frames_per_subject[subject] ** -0.5 for subject in self.subjects]
        self._cumulative_weights = torch.tensor(weights, dtype=torch.float64).cumsum(0)

    def draw(self, random: torch.Generator, size: int) -> Tensor:
        """Random poses ``[size, 21, 3]``, half of them mirrored."""
        total_weight = self._cumulative_weights[-1]
        draws = torch.rand(size, generator=random, dtype=torch.float64) * total_weight
        frames = torch.searchsorted(self._cumulative_weights, draws)
        return variation.mirror(self.poses[frames], random)

    def batch(self, seed: int, step: int, size: int) -> Poses:
        """A training batch that depends on its arguments alone."""
        random = generator(seed, step)
        poses = self.draw(random, size)
        if self.augment:
            poses = variation.vary(poses, random, self.augment)

        joints_3d, distance = random_view(poses, random, self.augment)
        joints_2d = project(joints_3d, distance)
        if self.augment:
            joints_2d, missing = detector_faults(joints_2d, random)
        else:
            missing = torch.zeros(size, len(JOINTS), 1, dtype=torch.bool)
        return Poses(with_confidence(joints_2d, missing), joints_3d)

    def _missing_in_evaluation(self, count: int, random: torch.Generator) -> Tensor:
        """``[count, 21, 1]``: the keypoints that ``missing`` and ``limbs_only`` take away."""
        names = LIMB_JOINTS if self.limbs_only else Skeleton.named("coco17").names
        given = [JOINTS.index(name) for name in names]
        missing = drop_joints(count, self.missing, random, among=given)
        if self.limbs_only:
            others = [joint for joint in range(len(JOINTS)) if joint not in given]
            missing[:, others] = True
        return missing

    def fixed(self) -> RecordedPoses:
        """Every frame through the same seeded cameras each time, whatever the other options."""
        random = generator(0)
        joints_3d, distance = random_view(self.poses.repeat(self.views, 1, 1), random)
        joints_2d = project(joints_3d, distance)
        joints_2d += self.noise * BODY_HEIGHT * torch.randn(joints_2d.shape, generator=random)
        missing = self._missing_in_evaluation(len(joints_2d), random)
        poses = Poses(with_confidence(joints_2d, missing), joints_3d)

        group_names = sorted(set(self.subjects))
        groups = torch.tensor([group_names.index(subject) for subject in self.subjects])
        return RecordedPoses(JOINTS, poses, groups.repeat(self.views), group_names)
