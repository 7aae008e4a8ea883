"""Human3.6M, in the ``.npz`` files of VideoPose3D and SemGCN."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshgraph.datasets.lifting.recorded import Poses, RecordedPoses, frame_coordinates
from meshgraph.graphs import Skeleton
from meshgraph.io.files import reading
from meshgraph.pickles import read_arrays

_IMAGE_WIDTH = 1000
# By camera, in the order of the views in the 2D files.
_IMAGE_HEIGHTS = {"54138969": 1002, "55011271": 1000, "58860488": 1000, "60457274": 1002}

_H36M17 = Skeleton.named("h36m17")
# The indices of h36m17's joints among the 32 stored ones.
_H36M17_ROWS = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]


class _Camera(NamedTuple):
    """``rotation @ x + translation`` takes metres in the world to the camera's axes."""

    rotation: Tensor
    translation: Tensor
    image_height: int


def _read_subjects(
    path: str | os.PathLike[str], key: str, subjects: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """The file's entry ``key``, which holds arrays by subject and then by action."""
    by_subject = read_arrays(path, [key]).get(key)
    if not isinstance(by_subject, dict):
        raise ValueError(f"{path} has no dictionary {key}")
    absent = [subject for subject in subjects if subject not in by_subject]
    if absent:
        raise ValueError(f"{path} lacks the subjects {', '.join(absent)}")
    return by_subject


def _subject_cameras(extrinsics: dict[str, Any]) -> list[_Camera]:
    cameras = []
    for name, image_height in _IMAGE_HEIGHTS.items():
        rotation = torch.tensor(extrinsics[name]["R"]).float().view(3, 3)
        millimetres = torch.tensor(extrinsics[name]["t"]).view(3)
        cameras.append(_Camera(rotation, millimetres / 1000, image_height))
    return cameras


def _read_cameras(path: Path, subjects: Sequence[str]) -> dict[str, list[_Camera]]:
    """Each subject's four cameras."""
    with reading(path):
        try:
            extrinsics = json.loads(path.read_bytes())["extrinsics"]
            return {subject: _subject_cameras(extrinsics[subject]) for subject in subjects}
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"it needs R and t under extrinsics, by subject and camera ({error!r})"
            ) from error


def _shapes_agree(world_joints: Tensor, views: Sequence[np.ndarray]) -> bool:
    if world_joints.shape[1:] != (32, 3) or len(views) != len(_IMAGE_HEIGHTS):
        return False
    return all(len(view) >= len(world_joints) and view.shape[1] in (16, 17) for view in views)


def _one_view(world_joints: Tensor, pixels: np.ndarray, camera: _Camera, layout: Skeleton) -> Poses:
    """From joints ``[T, 32, 3]``, and their pixels ``[T, 16 or 17, 2]`` in one camera."""
    keypoints = frame_coordinates(torch.tensor(pixels), _IMAGE_WIDTH, camera.image_height)
    stored_layout = Skeleton.named(f"h36m{keypoints.shape[1]}")
    joints = world_joints[:, _H36M17_ROWS] @ camera.rotation.T + camera.translation
    return Poses(
        keypoints=stored_layout.convert(keypoints, layout, confidence=True),
        joints=_H36M17.convert(joints, layout),
    )


def load_h36m(
    poses: str | os.PathLike[str],
    keypoints: str | os.PathLike[str],
    cameras: str | os.PathLike[str],
    subjects: Sequence[str],
    skeleton: str = "h36m16",
    stride: int = 1,
) -> RecordedPoses:
    """All four views of some subjects, grouped by action.

    Args:
        poses: ``data_3d_h36m.npz``.
        keypoints: A ``data_2d_*.npz`` with 16 or 17 joints in Human3.6M's order.
        cameras: JSON with ``extrinsics[subject][camera]``, each of which has ``R`` and ``t`` such
            that ``R x + t`` takes world millimetres to the camera.
        subjects: Such as ``["S9", "S11"]``.
        skeleton: The layout of the returned joints.
        stride: The step between the frames that are kept.
    """
    positions_3d = _read_subjects(poses, "positions_3d", subjects)
    positions_2d = _read_subjects(keypoints, "positions_2d", subjects)
    cameras_by_subject = _read_cameras(Path(cameras), subjects)
    layout = Skeleton.named(skeleton)

    parts = []
    for subject in subjects:
        for take, positions in positions_3d[subject].items():
            world_joints = torch.tensor(positions).float()
            views = positions_2d[subject].get(take, [])
            if not _shapes_agree(world_joints, views):
                raise ValueError(
                    f"{subject} {take}: expected [T, 32, 3] in {poses}, and in {keypoints} "
                    "four views of at least T frames with 16 or 17 joints"
                )

            action = take.split()[0]  # "Walking 1" is a second take of "Walking"
            frames = slice(0, len(world_joints), stride)  # a view may run longer
            for view, camera in zip(views, cameras_by_subject[subject], strict=True):
                pixels = view[frames, :, :2]
                parts.append((action, _one_view(world_joints[frames], pixels, camera, layout)))
    return RecordedPoses.join(layout, parts)
