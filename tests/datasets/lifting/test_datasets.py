import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
import torch
from scipy.spatial.transform import Rotation

from meshgraph.datasets import MocapPoses, load_h36m, load_mpi_inf_3dhp
from meshgraph.datasets.lifting.rigs import JOINTS, match_joints, standard_joints
from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.io import read_bvh
from meshgraph.pipelines.rotation_fitting import FITTED_NAMES, fit_animation
from tests.motions import H36M, walk, write_bvh_folder


def handedness(poses):
    """Positive if the nose is where the shoulders and the head say that the front is."""
    at = dict(zip(JOINTS.names, poses.unbind(1), strict=True))
    front = torch.linalg.cross(
        at["left_ear"] - at["right_ear"], at["head"] - (at["left_ear"] + at["right_ear"]) / 2
    )
    return (front * (at["nose"] - at["head"])).sum(1)


def test_rigs_by_name_or_by_map_give_the_same_joints():
    animation = fit_animation(walk())
    expected = standard_joints(animation, unit=1.0)
    limbs = [H36M.index(name) for name in LIMB_JOINTS]
    assert (expected[:, limbs] - (walk() - walk()[:, :1])[:, limbs]).norm(dim=-1).mean() < 0.015

    def renamed(rename):
        return replace(
            animation,
            skeleton=Skeleton(
                [rename(name) for name in animation.names], animation.skeleton.parents
            ),
        )

    assert torch.equal(
        standard_joints(renamed(lambda name: f"mixamorig1:{name.upper()}"), unit=1.0), expected
    )
    unknown = renamed(lambda name: name[::-1])
    assert torch.equal(
        standard_joints(unknown, {k: v[::-1] for k, v in FITTED_NAMES.items()}, 1.0), expected
    )
    with pytest.raises(ValueError, match=r"no known rig.*joint_map"):
        match_joints(unknown.names)
    centimetres = replace(animation, offsets=100 * animation.offsets)
    torch.testing.assert_close(standard_joints(centimetres), standard_joints(animation))


def test_every_real_rig_is_a_person(user_files):
    for path in (user_files / "bvh").iterdir():
        poses = standard_joints(read_bvh(path))
        at = dict(zip(JOINTS.names, poses.unbind(1), strict=True))
        front = torch.linalg.cross(at["left_shoulder"] - at["right_shoulder"], at["thorax"])
        assert torch.cosine_similarity(front, at["nose"] - at["head"]).median() > 0.5, path.name
        assert at["thorax"][:, 1].median() > 0.3, path.name
        assert 0.1 < (at["head"] - at["thorax"]).norm(dim=1).median() < 0.32, path.name


def test_mocap_batches(tmp_path):
    folder = write_bvh_folder(tmp_path)
    train, validation = (
        MocapPoses(folder, part, ["subject 1"], augment=0.5) for part in ("train", "validation")
    )
    assert set(train.subjects) == {"subject 0", "subject 2"} and set(validation.subjects) == {
        "subject 1"
    }
    batch = train.batch(0, 5, 500)
    assert all(map(torch.equal, batch, train.batch(0, 5, 500))) and not torch.equal(
        batch.joints, train.batch(0, 6, 500).joints
    )
    assert (handedness(batch.joints) > 0).all()  # mirroring and cameras keep left on the left
    assert 0.05 < (batch.keypoints[..., 2] == 0).float().mean() < 0.3
    exact, rough = (
        MocapPoses(folder, **options).fixed().poses
        for options in ({}, {"noise": 0.01, "missing": 2})
    )
    assert torch.equal(exact.joints, rough.joints) and (rough.keypoints[..., 2].sum(1) == 19).all()
    assert (rough.keypoints - exact.keypoints)[..., :2].std() == pytest.approx(0.0173, rel=0.1)
    assert (exact.keypoints[..., :2] - exact.joints[..., :2]).abs().mean() < 0.02
    assert (exact.joints[:, JOINTS.index("head"), 1] < 0).all()


def write_h36m(folder, subjects=("S9",), joints=17):
    rng, world, pixels, cameras = np.random.default_rng(0), {}, {}, {}
    chosen = [
        raw
        for raw in (0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27)
        if joints == 17 or raw != 14
    ]
    for subject in subjects:
        turns = Rotation.from_rotvec(rng.normal(size=(4, 3))).as_matrix()
        names = ("54138969", "55011271", "58860488", "60457274")
        cameras[subject] = {
            name: {"R": r.tolist(), "t": [[0], [0], [5000]]}
            for name, r in zip(names, turns, strict=True)
        }
        world[subject] = {
            action: rng.normal(0, 0.3, (6, 32, 3)).astype("f4")
            for action in ("Walking", "Walking 1", "Eating")
        }
        pixels[subject] = {}
        for action, points in world[subject].items():
            views = [
                np.concatenate([points, points[:2]])[:, chosen] @ r.T + [0, 0, 5] for r in turns
            ]  # 2D runs longer
            pixels[subject][action] = [1000 * view[..., :2] / view[..., 2:] + 500 for view in views]
    np.savez_compressed(folder / "data_3d_h36m.npz", positions_3d=world)
    np.savez_compressed(
        folder / "data_2d_h36m_gt.npz", positions_2d=pixels, metadata={"num_joints": joints}
    )
    (folder / "camera-parameters.json").write_text(json.dumps({"extrinsics": cameras}))
    return [
        folder / name
        for name in ("data_3d_h36m.npz", "data_2d_h36m_gt.npz", "camera-parameters.json")
    ]


@pytest.mark.parametrize("joints", [16, 17])
def test_h36m(tmp_path, joints):
    files = write_h36m(tmp_path, joints=joints)
    data = load_h36m(*files, ["S9"])
    keypoints, placed = data.poses
    assert (
        placed.shape == (72, 16, 3)
        and data.group_names == ["Eating", "Walking"]
        and data.groups.sum() == 48
    )
    torch.testing.assert_close(
        keypoints[..., :2], 2 * placed[..., :2] / placed[..., 2:], atol=0.0021, rtol=0
    )
    epoch = torch.cat([data.batch(0, step, 16).joints for step in range(5)])
    assert len(epoch[:72].unique(dim=0)) == 72
    with pytest.raises(ValueError, match="lacks the subjects S11"):
        load_h36m(*files, ["S9", "S11"])


def test_mpi_inf_3dhp(tmp_path):
    h5py = pytest.importorskip("h5py")
    # Each joint holds its number.
    joints = np.arange(28.0)[None, :, None].repeat(5, 0).repeat(3, 2) * 1000
    (tmp_path / "S1/Seq1").mkdir(parents=True)
    cells = {
        name: np.fromiter([x.reshape(5, -1)] * 2, object).reshape(2, 1)
        for name, x in (("annot2", joints[..., :2]), ("annot3", joints))
    }
    scipy.io.savemat(tmp_path / "S1/Seq1/annot.mat", cells)
    (tmp_path / "TS1").mkdir()
    with h5py.File(tmp_path / "TS1/annot_data.mat", "w") as file:
        file["annot2"], file["univ_annot3"] = joints[:, None, :17, :2], joints[:, None, :17]
        file["valid_frame"] = np.array([[1], [0], [1], [1], [0]])
    for split, count, numbers in (
        ("train", 10, [4, 23, 20, 11, 7]),
        ("test", 3, [14, 8, 13, 7, 0]),
    ):
        data = load_mpi_inf_3dhp(tmp_path, split)
        places = [
            data.skeleton.index(name)
            for name in ("pelvis", "right_hip", "left_ankle", "left_wrist", "head")
        ]
        assert data.poses.joints[:, places, 0].tolist() == [numbers] * count
        torch.testing.assert_close(
            data.poses.keypoints[..., 0], data.poses.joints[..., 0] * 1000 / 1024 - 1
        )
