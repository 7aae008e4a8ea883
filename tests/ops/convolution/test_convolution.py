"""The fused chain of convolutions, judged by PyTorch's layers in float64."""

import copy
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from meshgraph.nn.fusion.convolutions import run_fused, run_layers
from tests.reference import assert_all_close, randomize

CHANNELS = 5


class Step(NamedTuple):
    kind: str
    out_channels: int = CHANNELS
    stride: int = 1
    dilation: int = 1
    bias: bool = False
    norm: bool = False
    activation: type = nn.Identity


STEPS = st.builds(
    Step,
    kind=st.sampled_from(["pointwise", "dense", "depthwise"]),
    out_channels=st.integers(1, 40),
    stride=st.sampled_from([1, 1, 2]),
    dilation=st.sampled_from([1, 1, 2, 5, 16]),
    bias=st.booleans(),
    norm=st.booleans(),
    activation=st.sampled_from([nn.Identity, nn.ReLU, nn.ReLU6]),
)


def build_conv(channels, step):
    if step.kind == "pointwise":
        return nn.Conv2d(channels, step.out_channels, 1, bias=step.bias)
    is_depthwise = step.kind == "depthwise"
    return nn.Conv2d(
        channels,
        channels if is_depthwise else step.out_channels,
        3,
        stride=step.stride,
        padding=step.dilation,
        dilation=step.dilation,
        groups=channels if is_depthwise else 1,
        bias=step.bias,
    )


def build_chain(steps):
    """The steps, and then a 1x1 convolution back to the input's channels."""
    layers = []
    channels = CHANNELS
    for step in steps:
        conv = build_conv(channels, step)
        channels = conv.out_channels
        layers.append(conv)
        if step.norm:
            layers.append(nn.BatchNorm2d(channels))
        layers.append(step.activation())
    layers.append(nn.Conv2d(channels, CHANNELS, 1))
    return randomize(nn.Sequential(*layers)).eval()


@settings(max_examples=80)
@given(
    steps=st.lists(STEPS, max_size=3),
    batch=st.integers(1, 3),
    height=st.integers(1, 50),
    width=st.integers(1, 90),
)
@torch.no_grad()
def test_any_chain(steps, batch, height, width):
    chain = build_chain(steps)
    x = 4 * torch.randn(batch, CHANNELS, height, width)
    expected = copy.deepcopy(chain).double()(x.double())
    assert_all_close([run_fused(x, chain)], [expected])
    if expected.shape == x.shape:
        assert_all_close([run_fused(x, chain, residual=x)], [expected + x])


@torch.no_grad()
def test_a_nan_spreads_no_further_than_in_pytorch():
    depthwise = Step("depthwise", activation=nn.ReLU)
    strided = Step("dense", out_channels=7, stride=2, activation=nn.ReLU6)
    chain = build_chain([depthwise, strided])
    x = torch.randn(1, CHANNELS, 9, 20)
    x[0, 1, 3, 0] = torch.nan
    x[0, 2, 8, 19] = torch.nan
    assert torch.equal(run_fused(x, chain).isnan(), chain(x).isnan())


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Conv2d(4, 4, 5, padding=2)],
        [nn.Conv2d(4, 4, 3)],
        [nn.Conv2d(4, 4, 1, stride=2)],
        [nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")],
        [nn.Conv2d(4, 8, 3, padding=1, groups=4), nn.Conv2d(8, 4, 1)],
        [nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)],
        [nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4, affine=False).eval()],
        [nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4, track_running_stats=False).eval()],
        [nn.Conv2d(4, 4, 1), nn.ReLU(), nn.BatchNorm2d(4).eval()],
        [nn.Conv2d(4, 4, 1), nn.GELU()],
    ],
)
@torch.no_grad()
def test_what_it_cannot_serve_runs_by_itself(layers):
    x = torch.randn(2, 4, 7, 7)
    assert run_fused(x, layers) is None
    assert torch.equal(run_layers(x, layers), nn.Sequential(*layers)(x))


@torch.no_grad()
def test_a_layer_is_known_by_its_class_and_not_by_its_name():
    class BatchNorm2d(nn.BatchNorm2d):
        def forward(self, x):
            return -super().forward(x)

    layers = [nn.Conv2d(4, 4, 1), BatchNorm2d(4).eval()]
    assert run_fused(torch.randn(1, 4, 3, 3), layers) is None


def test_gradients_hooks_and_edits_are_noticed():
    conv = nn.Conv2d(4, 4, 1)
    x = torch.randn(1, 4, 3, 3)
    assert run_layers(x, [conv]).requires_grad

    with torch.no_grad():
        run_fused(x, [conv])
        conv.weight.data.mul_(3)
        assert_all_close([run_fused(x, [conv])], [conv(x)])

        with pytest.raises(RuntimeError, match="channels"):
            run_layers(x[:, :3].contiguous(), [conv])

        conv.register_forward_hook(lambda *_: x)
        assert run_layers(x, [conv]) is x
