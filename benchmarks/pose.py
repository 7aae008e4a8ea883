"""Cases for the pose machine and for Tucker factorization."""

import functools
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from benchmarks.harness import Case, Run
from meshgraph.models import PoseMachine
from meshgraph.nn import accelerate, factorize
from meshgraph.pipelines.detection import load_detector

_SIZES = [(656, 368), (328, 193), (984, 579), (1312, 772)]  # the paper's Table I
_FIELD_CHANNELS = 38  # part affinity fields
_HEATMAP_CHANNELS = 19
_FEATURE_CHANNELS = 128


def _convs(widths: list[int], kernel_size: int) -> list[nn.Module]:
    """A convolution and a ReLU from each width to the next."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(widths):
        layers.append(nn.Conv2d(in_channels, out_channels, kernel_size, padding="same"))
        layers.append(nn.ReLU(inplace=True))
    return layers


def _openpose_branch(stage: int, out_channels: int) -> nn.Module:
    if stage == 0:
        body = _convs([_FEATURE_CHANNELS, 128, 128, 128], kernel_size=3)
        hidden = 512
    else:
        in_channels = _FIELD_CHANNELS + _HEATMAP_CHANNELS + _FEATURE_CHANNELS
        body = _convs([in_channels, 128, 128, 128, 128, 128], kernel_size=7)
        hidden = 128
    return nn.Sequential(*body, *_convs([128, hidden], 1), nn.Conv2d(hidden, out_channels, 1))


class OpenPose(nn.Module):
    """Cao et al. (2017): ten layers of VGG-19, then six stages of two branches."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            *_convs([3, 64, 64], 3),
            nn.MaxPool2d(2),
            *_convs([64, 128, 128], 3),
            nn.MaxPool2d(2),
            *_convs([128, 256, 256, 256, 256], 3),
            nn.MaxPool2d(2),
            *_convs([256, 512, 512, 256, _FEATURE_CHANNELS], 3),
        )
        self.stages = nn.ModuleList()
        for stage in range(6):
            branches = [
                _openpose_branch(stage, _FIELD_CHANNELS),
                _openpose_branch(stage, _HEATMAP_CHANNELS),
            ]
            self.stages.append(nn.ModuleList(branches))

    def forward(self, image: Tensor) -> Tensor:
        features = self.trunk(image)
        x = features
        for field_branch, heatmap_branch in self.stages:
            x = torch.cat([field_branch(x), heatmap_branch(x), features], dim=1)
        return x[:, : _FIELD_CHANNELS + _HEATMAP_CHANNELS]


def _channels_last(net: nn.Module, x: Tensor) -> Run:
    """The faster layout for oneDNN and cuDNN."""
    net = net.to(x.device, memory_format=torch.channels_last).eval()
    return functools.partial(net, x.contiguous(memory_format=torch.channels_last))


def _accelerated(machine: PoseMachine, image: Tensor) -> Run:
    machine = accelerate(machine, verbose=False).to(image.device).eval()
    return lambda: machine(image).fields


def _unchanged(net: nn.Module, x: Tensor) -> Run:
    return functools.partial(net, x)


def openpose_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    fast = load_detector("fast")
    openpose = OpenPose()
    for width, height in [(164, 96)] if quick else _SIZES:
        image = torch.rand(1, 3, height, width, device=device)
        contenders = {
            "meshgraph": functools.partial(_accelerated, fast, image),
            "OpenPose": functools.partial(_channels_last, openpose, image),
        }
        yield Case({"picture": f"{width}x{height}"}, contenders, other_networks=["OpenPose"])


def tucker_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    yield from _factorized_machine_cases(device, quick)
    yield from _factorized_stack_cases(device, quick)


def _factorized_machine_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    fast = load_detector("fast")
    unfactorized = PoseMachine(**fast.config)
    for width, height in _SIZES[:1] if quick else _SIZES:
        image = torch.rand(1, 3, height, width, device=device)
        contenders = {
            "meshgraph": functools.partial(_accelerated, fast, image),
            "unfactorized": functools.partial(_accelerated, unfactorized, image),
        }
        labels = {"network": "fast", "input": f"{width}x{height}"}
        yield Case(labels, contenders, other_networks=["unfactorized"])


def _factorized_stack_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    stack = nn.Sequential(*_convs([192] * 5, 3))
    factorized = factorize(stack, 0.25).to(device).eval()
    sizes = [(1, 82, 46), (16, 28, 28)]
    for batch, width, height in sizes[:1] if quick else sizes:
        x = torch.randn(batch, 192, height, width, device=device)
        contenders = {
            "meshgraph": functools.partial(_unchanged, factorized, x),
            "unfactorized": functools.partial(_channels_last, stack, x),
        }
        labels = {"network": "four 3x3, 192 wide", "input": f"{batch} of {width}x{height}"}
        yield Case(labels, contenders, other_networks=["unfactorized"])
