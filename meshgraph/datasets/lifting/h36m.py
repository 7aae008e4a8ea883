"""Human3.6M, in the ``.npz`` files of VideoPose3D and SemGCN."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from meshgraph.datasets.lifting.recorded import Poses, RecordedPoses, frame_coordinates
from meshgraph.graphs import Skeleton
from meshgraph.io.files import reading
from meshgraph.pickles import read_arrays

# Each camera, in the order of the 2D files, with its image height. All are 1000 pixels wide.
_CAMERAS = {"54138969": 1002, "55011271": 1000, "58860488": 1000, "60457274": 1002}
_OF_32 = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]
_H36M17 = Skeleton.named("h36m17")


def _subjects(path: str | os.PathLike[str], key: str, wanted: Sequence[str]) -> Any:
    found = read_arrays(path, [key]).get(key)
    if not isinstance(found, dict):
        raise ValueError(f"{path} has no dictionary {key}")
    if absent := [subject for subject in wanted if subject not in found]:
        raise ValueError(f"{path} lacks the subjects {', '.join(absent)}")
    return found


def _extrinsics(
    path: Path, subjects: Sequence[str]
) -> dict[str, list[tuple[torch.Tensor, torch.Tensor]]]:
    with reading(path):
        try:
            table = json.loads(path.read_bytes())["extrinsics"]
            return {
                subject: [
                    (
                        torch.tensor(view["R"]).float().view(3, 3),
                        torch.tensor(view["t"]).view(3) / 1000,
                    )
                    for view in (table[subject][name] for name in _CAMERAS)
                ]
                for subject in subjects
            }
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"it needs R and t under extrinsics, by subject and camera ({error!r})"
            ) from error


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
        skeleton: The layout to give.
        stride: Takes every so many frames.
    """
    world, pixels = (
        _subjects(poses, "positions_3d", subjects),
        _subjects(keypoints, "positions_2d", subjects),
    )
    extrinsics, layout, parts = _extrinsics(Path(cameras), subjects), Skeleton.named(skeleton), []
    for subject in subjects:
        for action, array in world[subject].items():
            views, joints = pixels[subject].get(action, []), torch.tensor(array).float()
            if (
                joints.shape[1:] != (32, 3)
                or len(views) != 4
                or any(len(v) < len(joints) or v.shape[1] not in (16, 17) for v in views)
            ):
                raise ValueError(
                    f"{subject} {action}: expected [T, 32, 3] in {poses}, "
                    f"and in {keypoints} four views "
                    "of at least T frames with 16 or 17 joints"
                )
            for view, (rotation, shift), height in zip(
                views, extrinsics[subject], _CAMERAS.values(), strict=True
            ):
                seen = frame_coordinates(
                    torch.tensor(view[: len(joints) : stride, :, :2]), 1000, height
                )
                seen = Skeleton.named(f"h36m{seen.shape[1]}").convert(seen, layout, confidence=True)
                placed = _H36M17.convert(joints[::stride, _OF_32] @ rotation.T + shift, layout)
                parts.append((action.split()[0], Poses(seen, placed)))
    return RecordedPoses.join(layout, parts)
