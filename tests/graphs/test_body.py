import math

import networkx as nx
import numpy as np
import pytest
import roma
import scipy.sparse
import torch
import trimesh

from meshgraph.graphs.layouts import LAYOUTS

# Of the bundled body:
NUM_VERTICES = 13718
NUM_JOINTS = 14
NUM_BONES = 31
NUM_SHAPES = 10

# Its nodes in the attention graph:
JOINTS = slice(None, NUM_JOINTS)
VERTICES = slice(NUM_JOINTS, None)

# The vertices of each level, and how far in metres it may be from the full mesh on average.
LEVEL_ERRORS = {NUM_VERTICES: 1e-9, 6890: 0.0005, 1723: 0.002, 431: 0.007}


def adjacency_matrix(graph):
    """Sparse, with a row for each target."""
    source, target = graph.edge_index.numpy()
    shape = (graph.num_nodes, graph.num_nodes)
    return scipy.sparse.csr_array((np.ones(graph.num_edges), (target, source)), shape)


def assert_same_points(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_the_bundled_body_has_its_documented_parts(body):
    assert body.vertices.shape == (NUM_VERTICES, 3)
    assert len(body.joints) == NUM_JOINTS
    assert len(body.rig.skeleton) == NUM_BONES

    surface = nx.Graph(body.mesh().edge_index.T.tolist())
    assert nx.number_connected_components(surface) == 4  # the skin, two eyes and the tongue

    regressed = body.rig.regressor @ body.vertices
    assert (regressed - body.rig.joints).norm(dim=1).max() < 0.005


def test_the_bundled_body_is_an_upright_adult(body):
    x, y, z = range(3)
    joints = dict(zip(body.skeleton.names, body.joints, strict=True))
    nose = body.rig.keypoints["nose"] @ body.vertices

    assert 1.6 < np.ptp(body.vertices[:, y].numpy()) < 1.8
    assert joints["head"][y] > joints["left_hip"][y] > joints["left_ankle"][y]
    assert joints["left_wrist"][x] > 0 > joints["right_wrist"][x]
    assert nose[z] > joints["head"][z] + 0.05

    # The volume is positive only if faces point outwards.
    assert trimesh.Trimesh(body.vertices, body.faces, process=False).volume > 0.04


def test_no_rotation_is_the_rest_pose(body):
    assert_same_points(body.pose(torch.zeros(NUM_BONES, 3)).vertices, body.vertices)


def test_bending_an_elbow_turns_its_hand_and_leaves_the_other_side(body):
    translation = torch.tensor([0, 0, 2.0])
    posed = body.pose({"left_elbow": [0, 0, math.pi / 2]}, translation=translation)
    vertices = posed.vertices - translation

    quarter_turn = torch.tensor([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])
    elbow = body.rig.joints[body.rig.skeleton.index("left_elbow")]
    left_hand = body.vertices[:, 0] > 0.5
    turned_hand = (body.vertices[left_hand] - elbow) @ quarter_turn.T + elbow
    assert_same_points(vertices[left_hand], turned_hand)

    right_side = body.vertices[:, 0] < 0
    assert_same_points(vertices[right_side], body.vertices[right_side])


def test_poses_and_shapes_broadcast(body):
    rotvecs = 0.3 * torch.randn(2, 3, NUM_BONES, 3)
    shape = torch.randn(3, 4)
    posed = body.pose(rotvecs, shape)

    single = body.pose(roma.rotvec_to_rotmat(rotvecs[1, 2]), shape[2])
    torch.testing.assert_close(single.vertices, posed.vertices[1, 2])

    regressed = body.rig.regressor @ posed.vertices
    assert (regressed - posed.joints).norm(dim=-1).mean() < 0.01


def test_rotations_for_another_skeleton_are_named(body):
    with pytest.raises(ValueError, match="31 joints"):
        body.pose(torch.zeros(NUM_JOINTS, 3))


def test_posing_has_a_gradient_at_rest(body):
    small = body.coarsen(200).to(dtype=torch.float64)
    rotvecs = torch.zeros(NUM_BONES, 3, dtype=torch.float64, requires_grad=True)
    shape = torch.zeros(NUM_SHAPES, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(small.pose, [rotvecs, shape], fast_mode=True)


@pytest.mark.parametrize(("count", "mean_error"), LEVEL_ERRORS.items())
def test_a_level_stays_close_to_the_full_body(body, count, mean_error):
    coarse = body.coarsen(count)
    assert len(coarse.vertices) == count == len(coarse.faces.unique())
    assert (coarse.up(coarse.vertices) - body.vertices).norm(dim=1).mean() < mean_error
    assert (coarse.joints - body.joints).norm(dim=1).max() < 0.01

    for weights in (coarse.up.weight, coarse.skinning, coarse.regressor, coarse.rig.skinning):
        assert weights.min() >= 0
        torch.testing.assert_close(weights.sum(1), torch.ones(len(weights)))

    rotvecs = 0.3 * torch.randn(NUM_BONES, 3)
    shape = torch.randn(NUM_SHAPES)
    expected = coarse.down(body.pose(rotvecs, shape).vertices)
    torch.testing.assert_close(coarse.pose(rotvecs, shape).vertices, expected)


@pytest.mark.parametrize("count", LEVEL_ERRORS)
def test_the_attention_graph_has_deformers_four_blocks(body, count):
    coarse = body.coarsen(count)
    pattern = adjacency_matrix(coarse.attention_graph())
    assert pattern.shape[0] == NUM_JOINTS + count
    assert pattern.max() == 1  # no edge is repeated

    assert pattern[JOINTS, JOINTS].toarray().all()
    assert np.array_equal(pattern[JOINTS, VERTICES].toarray() > 0, coarse.regressor.numpy() > 0)
    assert (pattern[VERTICES, JOINTS].toarray() >= (coarse.skinning.numpy() > 0)).all()

    mesh_with_loops = adjacency_matrix(coarse.mesh()) + scipy.sparse.eye_array(count)
    assert (pattern[VERTICES, VERTICES] != mesh_with_loops).nnz == 0


@pytest.mark.parametrize(
    ("bone", "expected"),
    [
        ("left_elbow", {"left_elbow", "left_wrist"}),
        ("right_hip", {"right_hip", "right_knee"}),
        ("left_foot", {"left_ankle"}),
        ("head", {"head"}),
    ],
)
def test_a_vertex_attends_to_the_joints_at_both_ends_of_its_bone(body, bone, expected):
    vertex = body.rig.skinning[:, body.rig.skeleton.index(bone)].argmax()
    attends = adjacency_matrix(body.attention_graph())[VERTICES, JOINTS].toarray()
    assert {body.skeleton.names[joint] for joint in np.flatnonzero(attends[vertex])} == expected


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_body_takes_other_joints(body, layout):
    other = body.with_joints(layout)
    wrist = body.joints[body.skeleton.index("left_wrist")]
    other_wrist = other.joints[other.skeleton.index("left_wrist")]

    assert (other_wrist - wrist).norm() < 0.03
    torch.testing.assert_close(other.skinning.sum(1), torch.ones(NUM_VERTICES))
    assert other.attention_graph().is_joint.sum() == len(other.skeleton)


def test_moving_takes_everything_and_leaves_the_original(body):
    coarse = body.coarsen(431)
    double = coarse.to(dtype=torch.float64)
    assert double.up.weight.dtype == torch.float64
    assert double.rig.keypoints["nose"].dtype == torch.float64
    assert double.faces.dtype == torch.int64
    assert coarse.up.weight.dtype == torch.float32

    for buffer in coarse.up.to("meta").buffers():
        assert buffer.is_meta
        assert buffer.layout == torch.strided
