"""MPI-INF-3DHP, on small files in its layout."""

import numpy as np
import pytest
import scipy.io
import torch

from meshgraph.datasets import load_mpi_inf_3dhp

CHECKED_JOINTS = ("pelvis", "right_hip", "left_ankle", "left_wrist", "head")


def numbered_joints():
    """``[5, 28, 3]`` in millimetres. Each coordinate is the joint's number, in metres."""
    return 1000.0 * np.tile(np.arange(28)[:, None], (5, 1, 3))


def two_cameras(frames):
    """A MATLAB cell array that holds the frames twice."""
    rows = frames.reshape(len(frames), -1)
    return np.fromiter([rows, rows], object).reshape(2, 1)


def assert_has_joints(data, numbers, count):
    """It has ``count`` poses, in which ``CHECKED_JOINTS`` are the stored joints ``numbers``."""
    keypoints, joints = data.poses
    rows = [data.skeleton.index(name) for name in CHECKED_JOINTS]
    assert joints[:, rows, 0].tolist() == [numbers] * count
    half_width = 1024
    torch.testing.assert_close(keypoints[..., 0], joints[..., 0] * 1000 / half_width - 1)


def test_the_training_split(tmp_path):
    joints = numbered_joints()
    cells = {"annot2": two_cameras(joints[..., :2]), "annot3": two_cameras(joints)}
    (tmp_path / "S1/Seq1").mkdir(parents=True)
    scipy.io.savemat(tmp_path / "S1/Seq1/annot.mat", cells)
    assert_has_joints(load_mpi_inf_3dhp(tmp_path, "train"), [4, 23, 20, 11, 7], count=10)


def test_the_test_split(tmp_path):
    h5py = pytest.importorskip("h5py")
    joints = numbered_joints()[:, None, :17]
    (tmp_path / "TS1").mkdir()
    with h5py.File(tmp_path / "TS1/annot_data.mat", "w") as file:
        file["annot2"] = joints[..., :2]
        file["univ_annot3"] = joints
        file["valid_frame"] = np.array([[1], [0], [1], [1], [0]])
    assert_has_joints(load_mpi_inf_3dhp(tmp_path, "test"), [14, 8, 13, 7, 0], count=3)
