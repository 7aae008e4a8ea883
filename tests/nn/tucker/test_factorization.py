import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from meshgraph.nn import TuckerConv2d, factorization_report, factorize, tucker_ranks
from meshgraph.nn.tucker.vbmf import vbmf_rank
from tests.reference import assert_all_close, with_gradients


def planted(inputs, outputs, ranks, noise=0.01):
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    factors = (
        torch.randn(outputs, ranks[1]),
        torch.randn(*ranks[::-1], 3, 3),
        torch.randn(ranks[0], inputs),
    )
    kernel = torch.einsum("os,sryx,ri->oiyx", *factors)
    conv.weight.data = 0.05 * (kernel / kernel.std() + noise * torch.randn_like(kernel))
    return conv


@given(
    st.integers(1, 14),
    st.integers(1, 14),
    st.sampled_from([1, 3, (1, 3), (5, 2)]),
    st.sampled_from([1, 2, (2, 1)]),
    st.integers(1, 2),
    st.sampled_from([0, 1, (2, 1)]),
    st.sampled_from(["zeros", "reflect", "circular", "replicate"]),
    st.booleans(),
)
def test_full_rank_reproduces_the_layer(
    inputs, outputs, kernel, stride, dilation, padding, mode, bias
):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, 1, bias, mode)
    layer, x = factorize(conv, 1.0), torch.randn(2, inputs, 11, 12, requires_grad=True)
    assert isinstance(layer, TuckerConv2d)
    expected = with_gradients(copy.deepcopy(conv).double()(x.double()), [x])
    assert_all_close(with_gradients(layer(x), [x]), expected)
    with torch.no_grad():
        assert_all_close([layer(x), layer.weight], [expected[0], conv.weight])


@given(
    st.integers(24, 90),
    st.integers(24, 300),
    st.integers(1, 8),
    st.sampled_from([1e-4, 0.1, 0.7]),
    st.integers(0, 99),
)
def test_vbmf_finds_a_planted_rank(rows, columns, rank, noise, seed):
    torch.manual_seed(seed)
    left, right = (torch.linalg.qr(torch.randn(n, rank))[0] for n in (rows, columns))
    matrix = (rows * columns) ** 0.5 * left @ right.T + noise * torch.randn(rows, columns)
    assert vbmf_rank(matrix) == vbmf_rank(1e-6 * matrix.T) == rank


@pytest.mark.parametrize(
    "matrix",
    [torch.zeros(8, 9), torch.ones(8, 9), torch.ones(1, 9), torch.eye(30), torch.randn(40, 300)],
)
def test_vbmf_never_gives_zero(matrix):
    assert vbmf_rank(matrix) == 1


def test_automatic_ranks_and_what_is_skipped():
    class Standardized(nn.Conv2d):
        pass

    shared = planted(32, 32, (5, 7))
    model = nn.Sequential(
        shared,
        nn.Conv2d(32, 32, 3, 1, 1, groups=4),
        Standardized(32, 32, 1),
        shared,
        nn.Conv2d(32, 1, 1),
    )
    model[0].weight.requires_grad_(False)
    before, x = copy.deepcopy(model.eval().state_dict()), torch.randn(1, 32, 9, 9)
    small = factorize(model)
    assert [type(layer) for layer in small] == [
        TuckerConv2d,
        nn.Conv2d,
        Standardized,
        TuckerConv2d,
        nn.Conv2d,
    ]
    assert small[0].ranks == (5, 7) and small[0] is small[3] and not small[0].training
    assert not small[0].core.weight.requires_grad and small[0].bias.requires_grad
    assert (small(x) - model(x)).norm() < 0.02 * model(x).norm()
    assert model[0] is shared and all(
        torch.equal(before[k], v) for k, v in model.state_dict().items()
    )
    assert not {p.data_ptr() for p in small.parameters()} & {
        p.data_ptr() for p in model.parameters()
    }
    assert factorize(small, 0.5)[0].ranks == (5, 7)


def test_fractions_and_ranks_by_layer():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Conv2d(16, 40, 3), nn.Conv2d(40, 2, 3)).double()
    assert [layer.ranks for layer in factorize(model, 0.1)] == [(3, 2), (2, 4), (4, 1)]
    small = factorize(model, {"1": (3, 9), "2": 0.5})
    assert tucker_ranks(small.state_dict()) == {"1": (3, 9), "2": (20, 1)}
    assert small[1].weight.dtype == torch.float64


def test_saves_loads_and_fine_tunes():
    model, x = (
        nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)),
        torch.randn(4, 8, 9, 9),
    )
    small, losses = factorize(model, 0.5), []
    optimizer = torch.optim.Adam(small.parameters(), 1e-2)
    for _ in range(40):
        optimizer.zero_grad()
        losses.append((small(x) - model(x).detach()).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2
    loaded = factorize(model, tucker_ranks(small.state_dict()), decompose=False)
    loaded.load_state_dict(small.state_dict())
    assert torch.equal(loaded(x), small(x))


def test_the_report_has_ranks_errors_parameters_and_times():
    model = nn.Sequential(planted(32, 32, (4, 4), noise=0.1), nn.Conv2d(32, 32, 3, groups=2))
    report = factorization_report(model, factorize(model), torch.randn(1, 32, 16, 16))
    first, grouped = report.layers
    assert (first.ranks, first.parameters) == ((4, 4), (9248, 2 * 128 + 144 + 32))
    assert first.error == pytest.approx(0.1, abs=0.01) and (grouped.ranks, grouped.error) == (
        None,
        0,
    )
    assert min(*first.milliseconds, *report.total.milliseconds) > 0
    assert "4, 4" in str(report) and model.training


@pytest.mark.parametrize(
    "rank, message",
    [
        (0, "fraction"),
        (8, "fraction"),
        ("auto", "vbmf"),
        ({"x": 0.5}, "'x' is not"),
        ({"0": (9, 2)}, "'0': ranks must"),
    ],
)
def test_bad_ranks_are_named(rank, message):
    with pytest.raises(ValueError, match=message):
        factorize(nn.Sequential(nn.Conv2d(8, 8, 3)), rank)


def test_zero_and_broken_kernels():
    conv = nn.Conv2d(8, 8, 3)
    nn.init.zeros_(conv.weight)
    assert not factorize(conv, 0.5).weight.any()
    conv.weight.data[0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        factorize(conv)
