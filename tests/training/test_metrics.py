import pytest
import roma
import torch

from meshgraph.training import metrics


def test_mpjpe_depends_on_the_root():
    true = torch.randn(3, 4, 3)
    predicted = (
        true
        + torch.tensor([5.0, 0, 0])
        + torch.tensor([[0.0, 0.4, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]])
    )
    assert [
        float(metrics.mpjpe(predicted, true, root).mean()) for root in (0, 1, (0, 1))
    ] == pytest.approx([0.3, 0.1, 0.2], abs=1e-5)
    assert metrics.mpve(predicted, true, torch.tensor([0.5, 0.5, 0, 0])).tolist() == pytest.approx(
        [0.2] * 3, abs=1e-5
    )


def test_alignment_takes_out_similarities_and_not_reflections():
    true = torch.randn(5, 17, 3, dtype=torch.float64)
    moved = torch.rand(5, 1, 1) * true @ roma.random_rotmat(5, dtype=torch.float64) + torch.randn(
        5, 1, 3
    )
    assert metrics.pa_mpjpe(moved, true).max() < 1e-9
    assert metrics.pa_mpjpe(-moved, true).min() > 0.5


def test_pck_and_auc():
    errors = torch.tensor([0.001, 0.076, 0.149, 0.151], dtype=torch.float64)
    assert metrics.pck(errors) == 0.75
    assert metrics.auc(errors) == pytest.approx((30 + 15 + 1 + 0) / 31 / 4)
