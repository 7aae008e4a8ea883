"""DeFormer's losses, on a model whose queries are all the vertices of its body."""

import pytest
import torch

from meshgraph.datasets.recovery.samples import LABELS
from meshgraph.geometry.cameras import to_image
from meshgraph.models.deformer import Meshes
from meshgraph.training.tasks.mesh_losses import laplacian, mesh_losses
from tests.models.deformer.builders import build, labelled
from tests.reference import assert_all_close

pytest.importorskip("timm")


@pytest.fixture(scope="module")
def small_body(body):
    return body.coarsen(700)


@pytest.fixture
def model(small_body):
    return build(small_body, vertices=None, smoothing=0)


@pytest.fixture
def batch(small_body):
    return labelled(small_body)


@pytest.fixture
def batch_2d(batch):
    """With no labels but the 2D keypoints."""
    return batch._replace(
        joints=torch.zeros_like(batch.joints),
        has_mesh=torch.zeros_like(batch.has_mesh),
        camera=torch.zeros_like(batch.camera),
    )


@pytest.fixture
def truth(model, batch):
    """The result of a model that is right from the start."""
    joints = model.template.regressor @ batch.vertices
    nodes = to_image(torch.cat([joints, batch.vertices], 1), batch.camera)
    return Meshes(*model.densify(nodes), nodes=[nodes] * 3, heatmaps=None)


@pytest.fixture
def too_deep(truth):
    """The same, with every query a tenth of the crop farther away."""
    shift = torch.tensor([0, 0, 0.1])
    return truth._replace(nodes=[nodes + shift for nodes in truth.nodes])


def test_losses_vanish_at_the_truth(model, truth, batch):
    terms = vars(mesh_losses(model, truth, batch))
    assert terms.pop("keypoints_2d") < 0.02
    assert max(terms.values()) < 1e-4


def test_a_shift_counts_in_the_positions_and_not_in_the_laplacian(model, too_deep, batch):
    terms = vars(mesh_losses(model, too_deep, batch))
    for name in ("vertices", "joints", "regressed_joints"):
        assert terms[name].item() == pytest.approx(0.1, abs=1e-4)
    assert terms["laplacian"] < 1e-4


def test_2d_labels_give_only_the_2d_loss(model, batch_2d):
    terms = vars(mesh_losses(model, model(batch_2d.images), batch_2d))
    assert terms.pop("keypoints_2d") > 0
    assert not any(terms.values())


def test_the_place_of_an_unlabelled_keypoint_does_not_count(model, too_deep, batch_2d):
    wrist = LABELS.index("left_wrist")
    unlabelled = batch_2d.keypoints.clone()
    unlabelled[:, wrist, 2] = 0
    moved = unlabelled.clone()
    moved[:, wrist, 0] += 1

    before = vars(mesh_losses(model, too_deep, batch_2d._replace(keypoints=unlabelled)))
    after = vars(mesh_losses(model, too_deep, batch_2d._replace(keypoints=moved)))
    assert after["keypoints_2d"] == before["keypoints_2d"]


def test_the_laplacian_is_the_cotangent_matrix(small_body):
    template = build(small_body, vertices=110).template
    source, target = template.laplacian_index
    matrix = torch.zeros(110, 110)
    matrix[target, source] = template.laplacian_weight

    vertices = torch.randn(2, 110, 3)
    assert_all_close([laplacian(vertices, template)], [matrix.double() @ vertices.double()])
