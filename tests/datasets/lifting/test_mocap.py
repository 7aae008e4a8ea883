"""A folder of BVH files through random cameras."""

import pytest
import torch

from meshgraph.datasets import MocapPoses
from meshgraph.datasets.lifting.rigs import JOINTS


def handedness(poses):
    """Positive if the nose is where the ears and the head say that the front is."""
    joints = dict(zip(JOINTS.names, poses.unbind(1), strict=True))
    left = joints["left_ear"] - joints["right_ear"]
    up = joints["head"] - (joints["left_ear"] + joints["right_ear"]) / 2
    front = torch.linalg.cross(left, up)
    return (front * (joints["nose"] - joints["head"])).sum(1)


@pytest.fixture(scope="module")
def train(mocap):
    return MocapPoses(mocap, "train", held_out=["subject 1"], augment=0.5)


def test_held_out_subjects_are_for_validation(mocap, train):
    validation = MocapPoses(mocap, "validation", held_out=["subject 1"])
    assert set(train.subjects) == {"subject 0", "subject 2"}
    assert set(validation.subjects) == {"subject 1"}


def test_a_batch_depends_on_its_seed_and_step_alone(train):
    batch = train.batch(0, 5, 500)
    assert all(map(torch.equal, batch, train.batch(0, 5, 500)))
    assert not torch.equal(batch.joints, train.batch(0, 6, 500).joints)


def test_augmentation_keeps_left_on_the_left_and_drops_some_keypoints(train):
    batch = train.batch(0, 5, 500)
    assert (handedness(batch.joints) > 0).all()
    assert 0.05 < (batch.keypoints[..., 2] == 0).float().mean() < 0.3


def test_fixed_views_are_upright_and_project_their_joints(mocap):
    poses = MocapPoses(mocap).fixed().poses
    assert (poses.keypoints[..., :2] - poses.joints[..., :2]).abs().mean() < 0.02
    assert (poses.joints[:, JOINTS.index("head"), 1] < 0).all()  # y points down


def test_noise_and_missing_joints_change_only_the_keypoints(mocap):
    exact = MocapPoses(mocap).fixed().poses
    noisy = MocapPoses(mocap, noise=0.01, missing=2).fixed().poses
    assert torch.equal(exact.joints, noisy.joints)
    assert (noisy.keypoints[..., 2].sum(1) == 19).all()
    assert (noisy.keypoints - exact.keypoints)[..., :2].std() == pytest.approx(0.0173, rel=0.1)
