"""Human3.6M, on small files in its layout."""

import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from meshgraph.datasets import load_h36m

CAMERAS = ("54138969", "55011271", "58860488", "60457274")
TAKES = ("Walking", "Walking 1", "Eating")
FRAMES = 6
ROWS_OF_17 = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]  # of the 32 stored
NOSE_ROW = 14


def filmed(world_joints, rotation):
    """The pixels in a camera that is 5 m away. As in the real files, they run longer."""
    longer = np.concatenate([world_joints, world_joints[:2]])
    in_camera = longer @ rotation.T + [0, 0, 5]
    return 1000 * in_camera[..., :2] / in_camera[..., 2:] + 500


def write_h36m(folder, subjects=("S9",), joints=17):
    """Writes random poses, their keypoints and the cameras, and gives those three paths."""
    random = np.random.default_rng(0)
    rows = ROWS_OF_17 if joints == 17 else [row for row in ROWS_OF_17 if row != NOSE_ROW]
    positions_3d = {subject: {} for subject in subjects}
    positions_2d = {subject: {} for subject in subjects}
    extrinsics = {subject: {} for subject in subjects}
    for subject in subjects:
        rotations = Rotation.from_rotvec(random.normal(size=(4, 3))).as_matrix()
        for camera, rotation in zip(CAMERAS, rotations, strict=True):
            extrinsics[subject][camera] = {"R": rotation.tolist(), "t": [[0], [0], [5000]]}
        for take in TAKES:
            world = random.normal(0, 0.3, (FRAMES, 32, 3)).astype(np.float32)
            views = [filmed(world[:, rows], rotation) for rotation in rotations]
            positions_3d[subject][take] = world
            positions_2d[subject][take] = views

    poses = folder / "data_3d_h36m.npz"
    keypoints = folder / "data_2d_h36m_gt.npz"
    cameras = folder / "camera-parameters.json"
    np.savez_compressed(poses, positions_3d=positions_3d)
    np.savez_compressed(keypoints, positions_2d=positions_2d, metadata={"num_joints": joints})
    cameras.write_text(json.dumps({"extrinsics": extrinsics}))
    return poses, keypoints, cameras


@pytest.mark.parametrize("stored_joints", [16, 17])
def test_keypoints_are_the_projected_joints_and_takes_join_their_action(tmp_path, stored_joints):
    data = load_h36m(*write_h36m(tmp_path, joints=stored_joints), subjects=["S9"])
    keypoints, joints = data.poses
    assert joints.shape == (72, 16, 3)
    assert data.group_names == ["Eating", "Walking"]
    assert data.groups.bincount().tolist() == [24, 48]
    projected = 2 * joints[..., :2] / joints[..., 2:]
    torch.testing.assert_close(keypoints[..., :2], projected, atol=0.0021, rtol=0)


def test_an_epoch_visits_every_pose_once(tmp_path):
    data = load_h36m(*write_h36m(tmp_path), subjects=["S9"])
    drawn = torch.cat([data.batch(0, step, 16).joints for step in range(5)])
    assert len(drawn[:72].unique(dim=0)) == 72


def test_an_absent_subject_is_named(tmp_path):
    with pytest.raises(ValueError, match="lacks the subjects S11"):
        load_h36m(*write_h36m(tmp_path), subjects=["S9", "S11"])
