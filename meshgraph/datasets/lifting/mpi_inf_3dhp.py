"""MPI-INF-3DHP, as its download scripts lay it out."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io
import torch

from meshgraph.datasets.lifting.recorded import Poses, RecordedPoses, frame_coordinates
from meshgraph.graphs import Skeleton

# The test set's 17 joints, by the names of the nearest ones in Human3.6M. Its own "head top" is
# "head" here, and its "head" is "nose". Only the names matter, so they form a chain.
_JOINT_NAMES = (
    *("head", "thorax"),
    *("right_shoulder", "right_elbow", "right_wrist", "left_shoulder", "left_elbow", "left_wrist"),
    *("right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle"),
    *("pelvis", "spine", "nose"),
)
_STORED_LAYOUT = Skeleton(_JOINT_NAMES, range(-1, len(_JOINT_NAMES) - 1))
# The indices of those 17 among the training set's 28 joints.
_TRAINING_ROWS = [7, 5, 14, 15, 16, 9, 10, 11, 23, 24, 25, 18, 19, 20, 4, 3, 6]

_FILE_PATTERNS = {"train": "S*/Seq*/annot.mat", "test": "TS*/annot_data.mat"}
_OUTDOOR_SUBJECTS = ("TS5", "TS6")
_OUTDOOR_IMAGE_SIZE = (1920, 1080)
_STUDIO_IMAGE_SIZE = (2048, 2048)


class _View(NamedTuple):
    """One sequence, as one camera saw it."""

    subject: str
    pixels: np.ndarray
    """``[T, 17, 2]``."""
    millimetres: np.ndarray
    """``[T, 17, 3]``, in the camera's axes."""


def _read_training_views(path: Path) -> list[_View]:
    subject = path.parent.parent.name
    content = scipy.io.loadmat(path, variable_names=["annot2", "annot3"])
    views = []
    for annot2, annot3 in zip(content["annot2"].ravel(), content["annot3"].ravel(), strict=True):
        pixels = annot2.reshape(-1, 28, 2)[:, _TRAINING_ROWS]
        millimetres = annot3.reshape(-1, 28, 3)[:, _TRAINING_ROWS]
        views.append(_View(subject, pixels, millimetres))
    return views


def _read_test_views(path: Path) -> list[_View]:
    import h5py

    with h5py.File(path) as file:
        valid = np.array(file["valid_frame"]).ravel() > 0
        pixels = np.array(file["annot2"]).reshape(-1, 17, 2)[valid]
        millimetres = np.array(file["univ_annot3"]).reshape(-1, 17, 3)[valid]
    return [_View(path.parent.name, pixels, millimetres)]


def _poses(view: _View, layout: Skeleton, stride: int) -> Poses:
    is_outdoors = view.subject in _OUTDOOR_SUBJECTS
    width, height = _OUTDOOR_IMAGE_SIZE if is_outdoors else _STUDIO_IMAGE_SIZE
    keypoints = frame_coordinates(torch.tensor(view.pixels[::stride]), width, height)
    joints = torch.tensor(view.millimetres[::stride]) / 1000
    return Poses(
        keypoints=_STORED_LAYOUT.convert(keypoints, layout, confidence=True),
        joints=_STORED_LAYOUT.convert(joints, layout),
    )


def load_mpi_inf_3dhp(
    root: str | os.PathLike[str], split: str, skeleton: str = "h36m16", stride: int = 1
) -> RecordedPoses:
    """The ``"train"`` split (``S*/Seq*/annot.mat``) or the ``"test"`` one (``TS*/annot_data.mat``).

    Poses are grouped by subject. Test frames that are marked invalid are left out.

    Args:
        skeleton: The layout of the returned joints.
        stride: The step between the frames that are kept.
    """
    if split not in _FILE_PATTERNS:
        raise ValueError(f"split must be 'train' or 'test', got {split!r}")
    layout = Skeleton.named(skeleton)
    paths = sorted(Path(root).rglob(_FILE_PATTERNS[split]))
    if not paths:
        raise ValueError(f"there is no {_FILE_PATTERNS[split]} in {root}")

    read_views = _read_training_views if split == "train" else _read_test_views
    parts = []
    for path in paths:
        try:
            views = read_views(path)
        except (KeyError, OSError, ValueError, scipy.io.matlab.MatReadError) as error:
            raise ValueError(f"cannot read {path}: {error!r}") from error
        parts += [(view.subject, _poses(view, layout, stride)) for view in views]
    return RecordedPoses.join(layout, parts)
