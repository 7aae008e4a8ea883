"""Errors of 3D poses and meshes."""

import pytest
import roma
import torch

from meshgraph.training import metrics


@pytest.fixture
def poses():
    """Predictions that are 5 to the side, with their first joint also 0.4 too low; the truth."""
    true = torch.randn(3, 4, 3)
    predicted = true + torch.tensor([5.0, 0, 0])
    predicted[:, 0, 1] += 0.4
    return predicted, true


@pytest.mark.parametrize(("root", "expected"), [(0, 0.3), (1, 0.1), ((0, 1), 0.2)])
def test_mpjpe_depends_on_the_root(poses, root, expected):
    assert float(metrics.mpjpe(*poses, root).mean()) == pytest.approx(expected, abs=1e-5)


def test_mpve_takes_its_root_from_a_regressor(poses):
    errors = metrics.mpve(*poses, root_regressor=torch.tensor([0.5, 0.5, 0, 0]))
    assert errors.tolist() == pytest.approx([0.2] * 3, abs=1e-5)


def test_alignment_takes_out_similarities_and_not_reflections():
    true = torch.randn(5, 17, 3, dtype=torch.float64)
    scale = torch.rand(5, 1, 1)
    rotation = roma.random_rotmat(5, dtype=torch.float64)
    shift = torch.randn(5, 1, 3)
    moved = scale * true @ rotation + shift
    assert metrics.pa_mpjpe(moved, true).max() < 1e-9
    assert metrics.pa_mpjpe(-moved, true).min() > 0.5


def test_pck_and_auc():
    errors = torch.tensor([0.001, 0.076, 0.149, 0.151], dtype=torch.float64)
    thresholds_passed = [30, 15, 1, 0]  # of 31
    assert metrics.pck(errors) == 0.75
    assert metrics.auc(errors) == pytest.approx(sum(thresholds_passed) / 31 / 4)
