"""The same 21 joints from any rig."""

from dataclasses import replace

import pytest
import torch

from meshgraph.datasets.lifting.rig_names import match_joints
from meshgraph.datasets.lifting.rigs import JOINTS, standard_joints
from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.io import read_bvh
from meshgraph.pipelines.rotation_fitting import FITTED_NAMES, fit_animation
from tests.motions import H36M, walk


@pytest.fixture(scope="module")
def animation():
    return fit_animation(walk())


def renamed(animation, names):
    return replace(animation, skeleton=Skeleton(names, animation.skeleton.parents))


def test_the_limbs_are_the_rigs_own(animation):
    limbs = [H36M.index(name) for name in LIMB_JOINTS]
    expected = walk() - walk()[:, :1]
    errors = standard_joints(animation, unit=1.0)[:, limbs] - expected[:, limbs]
    assert errors.norm(dim=-1).mean() < 0.015


def test_namespaces_and_case_are_ignored(animation):
    mixamo = renamed(animation, [f"mixamorig1:{name.upper()}" for name in animation.names])
    assert torch.equal(standard_joints(mixamo, unit=1.0), standard_joints(animation, unit=1.0))


def test_an_unknown_rig_needs_a_joint_map(animation):
    backwards = renamed(animation, [name[::-1] for name in animation.names])
    with pytest.raises(ValueError, match=r"no known rig.*joint_map"):
        match_joints(backwards.names)

    joint_map = {joint: name[::-1] for joint, name in FITTED_NAMES.items()}
    joints = standard_joints(backwards, joint_map, unit=1.0)
    assert torch.equal(joints, standard_joints(animation, unit=1.0))


def test_an_unknown_unit_does_not_matter(animation):
    centimetres = replace(animation, offsets=100 * animation.offsets)
    torch.testing.assert_close(standard_joints(centimetres), standard_joints(animation))


def test_every_real_rig_is_a_person(user_files):
    for path in (user_files / "bvh").iterdir():
        poses = standard_joints(read_bvh(path))
        joints = dict(zip(JOINTS.names, poses.unbind(1), strict=True))
        left = joints["left_shoulder"] - joints["right_shoulder"]
        front = torch.linalg.cross(left, joints["thorax"])
        gaze = joints["nose"] - joints["head"]
        neck_length = (joints["head"] - joints["thorax"]).norm(dim=1)
        assert torch.cosine_similarity(front, gaze).median() > 0.5, path.name
        assert joints["thorax"][:, 1].median() > 0.3, path.name
        assert 0.1 < neck_length.median() < 0.32, path.name
