import pytest
import torch
from torch import nn

from meshgraph.nn import factorization_report, factorize
from tests.nn.tucker.planted import planted_conv


def test_the_report_has_ranks_errors_parameters_and_times():
    model = nn.Sequential(planted_conv(32, (4, 4), noise=0.1), nn.Conv2d(32, 32, 3, groups=2))
    report = factorization_report(model, factorize(model), torch.randn(1, 32, 16, 16))
    planted, grouped = report.layers

    assert planted.ranks == (4, 4)
    dense = 32 * 32 * 9 + 32  # the kernel and the bias
    factorized = 32 * 4 + 4 * 4 * 9 + 4 * 32 + 32  # a factor, the core, a factor and the bias
    assert planted.parameters == (dense, factorized)
    assert planted.error == pytest.approx(0.1, abs=0.01)
    assert grouped.ranks is None
    assert grouped.error == 0
    assert min(*planted.milliseconds, *report.total.milliseconds) > 0
    assert "4, 4" in str(report)
    assert model.training
