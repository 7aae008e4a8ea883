import math

import networkx as nx
import numpy as np
import pytest
import roma
import scipy.sparse
import torch
import trimesh

from meshgraph.geometry import decimate
from meshgraph.graphs.layouts import LAYOUTS


def pattern_matrix(body):
    graph = body.attention_graph()
    ones = np.ones(graph.num_edges)
    return scipy.sparse.csr_array((ones, graph.edge_index.flip(0).numpy()), (graph.num_nodes,) * 2)


def test_the_bundled_body_is_an_upright_adult(body):
    joints = dict(zip(body.skeleton.names, body.joints, strict=True))
    assert body.vertices.shape == (13718, 3) and len(joints) == 14 and len(body.rig.skeleton) == 31
    assert 1.6 < np.ptp(body.vertices[:, 1].numpy()) < 1.8
    assert joints["head"][1] > joints["left_hip"][1] > joints["left_ankle"][1]
    assert joints["left_wrist"][0] > 0 > joints["right_wrist"][0]
    assert (body.rig.keypoints["nose"] @ body.vertices)[2] > joints["head"][2] + 0.05
    # Faces point outwards.
    assert trimesh.Trimesh(body.vertices, body.faces, process=False).volume > 0.04
    assert nx.number_connected_components(nx.Graph(body.mesh().edge_index.T.tolist())) == 4
    assert (body.rig.regressor @ body.vertices - body.rig.joints).norm(dim=1).max() < 0.005


def test_posing(body):
    rig = body.rig
    rest = body.pose(torch.zeros(31, 3))
    torch.testing.assert_close(rest.vertices, body.vertices, atol=1e-5, rtol=0)
    bent = body.pose({"left_elbow": [0, 0, math.pi / 2]}, translation=torch.tensor([0, 0, 2.0]))
    turn, elbow = (
        torch.tensor([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]]),
        rig.joints[rig.skeleton.index("left_elbow")],
    )
    hand, right = body.vertices[:, 0] > 0.5, body.vertices[:, 0] < 0
    moved = bent.vertices - torch.tensor([0, 0, 2.0])
    torch.testing.assert_close(
        moved[hand], (body.vertices[hand] - elbow) @ turn.T + elbow, atol=1e-5, rtol=0
    )
    torch.testing.assert_close(moved[right], body.vertices[right], atol=1e-5, rtol=0)
    rotvecs, shape = 0.3 * torch.randn(2, 3, 31, 3), torch.randn(3, 4)
    posed = body.pose(rotvecs, shape)
    torch.testing.assert_close(
        body.pose(roma.rotvec_to_rotmat(rotvecs[1, 2]), shape[2]).vertices, posed.vertices[1, 2]
    )
    assert (rig.regressor @ posed.vertices - posed.joints).norm(dim=-1).mean() < 0.01
    with pytest.raises(ValueError, match="31 joints"):
        body.pose(torch.zeros(14, 3))


def test_posing_has_a_gradient_at_rest(body):
    small = body.coarsen(200).to(dtype=torch.float64)
    args = [
        torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in ((31, 3), (10,))
    ]
    assert torch.autograd.gradcheck(small.pose, args, fast_mode=True)


@pytest.mark.parametrize(
    ("count", "mean_error"), [(13718, 1e-9), (6890, 0.0005), (1723, 0.002), (431, 0.007)]
)
def test_levels(body, count, mean_error):
    coarse = body.coarsen(count)
    assert len(coarse.vertices) == count == len(coarse.faces.unique())
    assert (coarse.up(coarse.vertices) - body.vertices).norm(dim=1).mean() < mean_error
    assert (coarse.joints - body.joints).norm(dim=1).max() < 0.01
    for rows in (coarse.up.weight, coarse.skinning, coarse.regressor, coarse.rig.skinning):
        assert rows.min() >= 0
        torch.testing.assert_close(rows.sum(1), torch.ones(len(rows)))
    rotvecs, shape = 0.3 * torch.randn(31, 3), torch.randn(10)
    torch.testing.assert_close(
        coarse.pose(rotvecs, shape).vertices, coarse.down(body.pose(rotvecs, shape).vertices)
    )

    matrix, edges = pattern_matrix(coarse), coarse.mesh().edge_index.numpy()
    assert matrix.shape[0] == 14 + count and matrix.max() == 1
    assert matrix[:14, :14].toarray().all()
    assert np.array_equal(matrix[:14, 14:].toarray() > 0, coarse.regressor.numpy() > 0)
    assert (matrix[14:, :14].toarray() >= (coarse.skinning.numpy() > 0)).all()
    adjacency = scipy.sparse.csr_array((np.ones(edges.shape[1]), edges)) + scipy.sparse.eye_array(
        count
    )
    assert (matrix[14:, 14:] != adjacency).nnz == 0


def test_a_vertex_attends_to_the_joints_at_both_ends_of_its_bone(body):
    joints_of = pattern_matrix(body)[14:, :14].toarray()
    for bone, expected in {
        "left_elbow": {"left_elbow", "left_wrist"},
        "right_hip": {"right_hip", "right_knee"},
        "left_foot": {"left_ankle"},
        "head": {"head"},
    }.items():
        vertex = body.rig.skinning[:, body.rig.skeleton.index(bone)].argmax()
        assert {body.skeleton.names[j] for j in joints_of[vertex].nonzero()[0]} == expected


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "body25b"])
def test_other_joints(body, name):
    other = body.with_joints(name)
    wrist = other.joints[other.skeleton.index("left_wrist")]
    assert (wrist - body.joints[body.skeleton.index("left_wrist")]).norm() < 0.03
    torch.testing.assert_close(other.skinning.sum(1), torch.ones(13718))
    assert other.attention_graph().is_joint.sum() == len(other.skeleton)


def test_moving_takes_everything(body):
    coarse = body.coarsen(431)
    double = coarse.to(dtype=torch.float64)
    assert double.up.weight.dtype == double.rig.keypoints["nose"].dtype == torch.float64
    assert double.faces.dtype == torch.int64 and coarse.up.weight.dtype == torch.float32
    assert all(t.is_meta and t.layout == torch.strided for t in coarse.up.to("meta").buffers())


def test_graphcmr_levels(body, tmp_path):
    fine = body.coarsen(900)
    points, parts = fine.vertices + 0, {"D": [], "U": [], "F": [fine.faces.numpy().astype("u4")]}
    for count in (400, 150):
        level = decimate(points, torch.from_numpy(parts["F"][-1].astype("i8")), count)
        sloppy = level.up.to_dense() * torch.empty(len(points), 1).uniform_(0.83, 1.05)
        parts["D"].append(scipy.sparse.csc_matrix(level.down.to_dense().double().numpy()))
        parts["U"].append(scipy.sparse.csc_matrix(sloppy.double().numpy()))
        parts["F"].append(level.faces.numpy().astype("u4"))
        points = level.down(points)
    parts["M"] = [nx.Graph()]  # the real file's M also names classes that cannot be loaded
    path = tmp_path / "mesh_downsampling.npz"
    np.savez(path, **{key: np.fromiter(value, object) for key, value in parts.items()})

    coarse = fine.coarsen(150, path)
    assert torch.equal(coarse.vertices, points) and torch.equal(coarse.faces, level.faces)
    assert torch.equal(fine.coarsen(400, path).coarsen(150, path).vertices, points)
    torch.testing.assert_close(coarse.up.to_dense().sum(1), torch.ones(900))
    assert (coarse.up @ coarse.vertices - fine.vertices).norm(dim=1).mean() < 0.02
    assert coarse.attention_graph().num_nodes == 164
    with pytest.raises(ValueError, match=r"\[900, 400, 150\]"):
        fine.coarsen(151, path)
