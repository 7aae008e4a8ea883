"""The fused chain of convolutions, judged by PyTorch's layers in float64."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from meshgraph.nn.fusion.convolutions import run_fused, run_layers
from tests.reference import assert_all_close, randomize

STEP = st.tuples(
    st.sampled_from(["point", "dense", "depthwise"]),
    st.integers(1, 40),
    st.sampled_from([1, 1, 2]),
    st.sampled_from([1, 1, 2, 5, 16]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([nn.Identity, nn.ReLU, nn.ReLU6]),
)


def build(channels, steps):
    layers = []
    for kind, outputs, stride, dilation, bias, norm, activation in steps:
        outputs = channels if kind == "depthwise" else outputs
        shape = (1,) if kind == "point" else (3, stride, dilation, dilation)
        layers.append(
            nn.Conv2d(
                channels, outputs, *shape, groups=channels if kind == "depthwise" else 1, bias=bias
            )
        )
        layers += [nn.BatchNorm2d(outputs)] * norm + [activation()]
        channels = outputs
    return randomize(nn.Sequential(*layers, nn.Conv2d(channels, 5, 1))).eval()


@settings(max_examples=80)
@given(st.lists(STEP, max_size=3), st.integers(1, 3), st.integers(1, 50), st.integers(1, 90))
@torch.no_grad()
def test_any_chain(steps, batch, height, width):
    net, x = build(5, steps), 4 * torch.randn(batch, 5, height, width)
    expected = copy.deepcopy(net).double()(x.double())
    skip = all(kind == "point" or stride == 1 for kind, _, stride, *_ in steps)
    assert_all_close(
        [run_fused(x, list(net), x if skip else None)], [expected + x if skip else expected]
    )


@torch.no_grad()
def test_a_nan_spreads_no_further_than_in_pytorch():
    net, x = (
        build(5, [("depthwise", 0, 1, 1, 0, 0, nn.ReLU), ("dense", 7, 2, 1, 0, 0, nn.ReLU6)]),
        torch.randn(1, 5, 9, 20),
    )
    x[0, 1, 3, 0] = x[0, 2, 8, 19] = torch.nan
    assert torch.equal(run_fused(x, list(net)).isnan(), net(x).isnan())


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Conv2d(4, 4, 5, padding=2)],
        [nn.Conv2d(4, 4, 3)],
        [nn.Conv2d(4, 4, 1, stride=2)],
        [nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")],
        [nn.Conv2d(4, 8, 3, padding=1, groups=4), nn.Conv2d(8, 4, 1)],
        [nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)],
        [nn.Conv2d(4, 4, 1), nn.ReLU(), nn.BatchNorm2d(4).eval()],
        [nn.Conv2d(4, 4, 1), nn.GELU()],
    ],
)
@torch.no_grad()
def test_what_it_cannot_serve_runs_by_itself(layers):
    x = torch.randn(2, 4, 7, 7)
    assert run_fused(x, layers) is None
    assert torch.equal(run_layers(x, layers), nn.Sequential(*layers)(x))


def test_gradients_hooks_and_edits_are_noticed():
    conv, x = nn.Conv2d(4, 4, 1), torch.randn(1, 4, 3, 3)
    assert run_layers(x, [conv]).requires_grad
    with torch.no_grad():
        run_fused(x, [conv])
        conv.weight.data.mul_(3)
        assert_all_close([run_fused(x, [conv])], [conv(x)])
        with pytest.raises(RuntimeError, match="channels"):
            run_layers(x[:, :3].contiguous(), [conv])
        conv.register_forward_hook(lambda *_: x)
        assert run_layers(x, [conv]) is x
