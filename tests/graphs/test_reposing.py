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

LIMBS = [LANDMARKS.index(name) for name in LIMB_JOINTS]


def test_a_similarity_of_the_joints_is_one_of_the_mesh(body):
    rest, turn = landmark_regressor(body) @ body.vertices, 0.4 * roma.random_rotmat()
    posed = repose(body.vertices, part_weights(body), rest, rest @ turn + 1)
    assert (posed - (body.vertices @ turn + 1)).norm(dim=-1).max() < 0.01


@given(st.floats(0.1, 1.8), st.floats(-1.2, 0.3), st.floats(0, 1.3))
def test_it_comes_near_the_rigs_own_pose(body, knee, hip, shoulder):
    turns = {
        "left_knee": [knee, 0, 0],
        "left_hip": [hip, 0, 0],
        "right_shoulder": [0, 0, -shoulder],
        "pelvis": [0, 2, 0],
    }
    true, landmarks = body.pose(turns).vertices, landmark_regressor(body)
    posed = repose(body.vertices, part_weights(body), landmarks @ body.vertices, landmarks @ true)
    assert (landmarks @ (posed - true))[LIMBS].norm(dim=-1).max() < 0.02
    assert (posed - true).norm(dim=-1).mean() < 0.02


def test_other_bone_lengths_keep_the_directions(body):
    rest, joints = landmark_regressor(body) @ body.vertices, torch.randn(17, 3)
    new, old, own = (
        (x - x[list(LANDMARKS.parents)])[1:] for x in (with_lengths(joints, rest), joints, rest)
    )
    torch.testing.assert_close(new.norm(dim=1), own.norm(dim=1))
    torch.testing.assert_close(torch.cosine_similarity(new, old), torch.ones(16))
