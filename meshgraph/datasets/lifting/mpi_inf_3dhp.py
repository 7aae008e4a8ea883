"""MPI-INF-3DHP, as its download scripts lay it out."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io
import torch

from meshgraph.datasets.lifting.recorded import Poses, RecordedPoses, frame_coordinates
from meshgraph.graphs import Skeleton

# The test set's 17 joints. Its "head" is the nearest to Human3.6M's nose, and its top to that head.
_NAMES = """head thorax right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist
    right_hip right_knee right_ankle left_hip left_knee left_ankle pelvis spine nose""".split()  # noqa: SIM905
_OF_28 = [7, 5, 14, 15, 16, 9, 10, 11, 23, 24, 25, 18, 19, 20, 4, 3, 6]
_OUTDOOR_SIZE = {"TS5": (1920, 1080), "TS6": (1920, 1080)}


def _training_views(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    content = scipy.io.loadmat(path, variable_names=["annot2", "annot3"])
    for pixels, joints in zip(content["annot2"].ravel(), content["annot3"].ravel(), strict=True):
        yield pixels.reshape(-1, 28, 2)[:, _OF_28], joints.reshape(-1, 28, 3)[:, _OF_28]


def _test_views(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    import h5py

    with h5py.File(path) as file:
        valid = np.array(file["valid_frame"]).ravel() > 0
        yield (
            np.array(file["annot2"]).reshape(-1, 17, 2)[valid],
            np.array(file["univ_annot3"]).reshape(-1, 17, 3)[valid],
        )


def load_mpi_inf_3dhp(
    root: str | os.PathLike[str], split: str, skeleton: str = "h36m16", stride: int = 1
) -> RecordedPoses:
    """The ``"train"`` split (``S*/Seq*/annot.mat``) or the ``"test"`` one (``TS*/annot_data.mat``).

    Poses are grouped by subject. Test frames that are marked invalid are left out.
    """
    if split not in ("train", "test"):
        raise ValueError(f"split must be 'train' or 'test', got {split!r}")
    pattern, read = (
        ("S*/Seq*/annot.mat", _training_views)
        if split == "train"
        else ("TS*/annot_data.mat", _test_views)
    )
    paths, layout, parts = sorted(Path(root).rglob(pattern)), Skeleton.named(skeleton), []
    if not paths:
        raise ValueError(f"there is no {pattern} in {root}")
    stored = Skeleton(_NAMES, range(-1, 16))
    for path in paths:
        subject = path.parts[-3 if split == "train" else -2]
        try:
            views = list(read(path))
        except (KeyError, OSError, ValueError, scipy.io.matlab.MatReadError) as error:
            raise ValueError(f"cannot read {path}: {error!r}") from error
        for pixels, joints in views:
            seen = frame_coordinates(
                torch.tensor(pixels[::stride]), *_OUTDOOR_SIZE.get(subject, (2048, 2048))
            )
            placed = stored.convert(torch.tensor(joints[::stride]) / 1000, layout)
            parts.append((subject, Poses(stored.convert(seen, layout, confidence=True), placed)))
    return RecordedPoses.join(layout, parts)
