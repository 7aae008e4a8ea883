import roma
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.graphs.reposing import (
    LANDMARKS,
    landmark_regressor,
    part_weights,
    repose,
    with_lengths,
)

LIMB_LANDMARKS = [LANDMARKS.index(name) for name in LIMB_JOINTS]


def bones(joints):
    """``[16, 3]``: from its parent to each joint but the root."""
    return (joints - joints[list(LANDMARKS.parents)])[1:]


def test_turning_scaling_and_shifting_the_joints_does_the_same_to_the_mesh(body):
    linear = 0.4 * roma.random_rotmat()

    def transform(points):
        return points @ linear + 1

    rest = landmark_regressor(body) @ body.vertices
    posed = repose(body.vertices, part_weights(body), rest, transform(rest))
    assert (posed - transform(body.vertices)).norm(dim=-1).max() < 0.01


@given(knee=st.floats(0.1, 1.8), hip=st.floats(-1.2, 0.3), shoulder=st.floats(0, 1.3))
def test_reposing_comes_near_the_rigs_own_pose(body, knee, hip, shoulder):
    rotvecs = {
        "left_knee": [knee, 0, 0],
        "left_hip": [hip, 0, 0],
        "right_shoulder": [0, 0, -shoulder],
        "pelvis": [0, 2, 0],
    }
    expected = body.pose(rotvecs).vertices

    regressor = landmark_regressor(body)
    rest = regressor @ body.vertices
    posed = repose(body.vertices, part_weights(body), rest, joints=regressor @ expected)

    error = posed - expected
    assert (regressor @ error)[LIMB_LANDMARKS].norm(dim=-1).max() < 0.02
    assert error.norm(dim=-1).mean() < 0.02


def test_other_bone_lengths_keep_the_directions(body):
    rest = landmark_regressor(body) @ body.vertices
    joints = torch.randn(17, 3)
    resized = bones(with_lengths(joints, rest))

    torch.testing.assert_close(resized.norm(dim=1), bones(rest).norm(dim=1))
    torch.testing.assert_close(torch.cosine_similarity(resized, bones(joints)), torch.ones(16))
