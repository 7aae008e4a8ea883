import copy

import pytest
import torch
from torch import nn

from meshgraph.nn import TuckerConv2d, factorize, tucker_ranks
from tests.nn.tucker.planted import planted_conv


class ConvSubclass(nn.Conv2d):
    pass


@pytest.fixture
def mixed_model():
    """One low-rank, frozen layer in two places, and three layers that are to be left alone."""
    shared = planted_conv(32, (5, 7))
    shared.weight.requires_grad_(False)
    grouped = nn.Conv2d(32, 32, 3, padding=1, groups=4)
    too_thin = nn.Conv2d(32, 1, 1)
    return nn.Sequential(shared, grouped, ConvSubclass(32, 32, 1), shared, too_thin).eval()


def test_automatic_ranks_and_what_is_skipped(mixed_model):
    factorized = factorize(mixed_model)
    kinds = [type(layer) for layer in factorized]
    assert kinds == [TuckerConv2d, nn.Conv2d, ConvSubclass, TuckerConv2d, nn.Conv2d]
    assert factorized[0].ranks == (5, 7)

    x = torch.randn(1, 32, 9, 9)
    assert (factorized(x) - mixed_model(x)).norm() < 0.02 * mixed_model(x).norm()


def test_sharing_mode_and_frozen_weights_are_kept(mixed_model):
    factorized = factorize(mixed_model)
    layer = factorized[0]
    assert layer is factorized[3]
    assert not layer.training
    assert not layer.core.weight.requires_grad
    assert layer.bias.requires_grad


def test_the_original_is_untouched_and_shares_no_memory(mixed_model):
    first_layer = mixed_model[0]
    before = copy.deepcopy(mixed_model.state_dict())
    factorized = factorize(mixed_model)

    assert mixed_model[0] is first_layer
    torch.testing.assert_close(mixed_model.state_dict(), before, rtol=0, atol=0)
    addresses = {parameter.data_ptr() for parameter in mixed_model.parameters()}
    assert addresses.isdisjoint(parameter.data_ptr() for parameter in factorized.parameters())


def test_factors_are_not_factorized_again(mixed_model):
    assert factorize(factorize(mixed_model), 0.5)[0].ranks == (5, 7)


def test_fractions_and_ranks_by_layer():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Conv2d(16, 40, 3), nn.Conv2d(40, 2, 3)).double()
    assert [layer.ranks for layer in factorize(model, 0.1)] == [(3, 2), (2, 4), (4, 1)]

    factorized = factorize(model, {"1": (3, 9), "2": 0.5})
    assert tucker_ranks(factorized.state_dict()) == {"1": (3, 9), "2": (20, 1)}
    assert factorized[1].weight.dtype == torch.float64


def test_it_fine_tunes_saves_and_loads():
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3))
    x = torch.randn(4, 8, 9, 9)
    target = model(x).detach()
    factorized = factorize(model, 0.5)

    optimizer = torch.optim.Adam(factorized.parameters(), lr=1e-2)
    losses = []
    for _ in range(40):
        optimizer.zero_grad()
        loss = (factorized(x) - target).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2

    state = factorized.state_dict()
    loaded = factorize(model, tucker_ranks(state), decompose=False)
    loaded.load_state_dict(state)
    assert torch.equal(loaded(x), factorized(x))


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
