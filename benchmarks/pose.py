"""Cases for the pose machine and for Tucker factorization."""

import functools
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from benchmarks.harness import Case, Run
from meshgraph.models import PoseMachine
from meshgraph.nn import factorize
from meshgraph.pipelines.detection import load_detector

_SIZES = [(656, 368), (328, 193), (984, 579), (1312, 772)]  # the paper's Table I


def _convs(widths: list[int], kernel: int) -> list[nn.Module]:
    pairs = ((nn.Conv2d(a, b, kernel, padding="same"), nn.ReLU(True)) for a, b in pairwise(widths))
    return [layer for pair in pairs for layer in pair]


class OpenPose(nn.Module):
    """Cao et al. (2017): ten layers of VGG-19, then six stages of two branches."""

    def __init__(self) -> None:
        super().__init__()
        blocks = ([3, 64, 64], [64, 128, 128], [128, *[256] * 4], [256, 512, 512, 256, 128])
        self.trunk = nn.Sequential(
            *[x for block in blocks for x in (*_convs(block, 3), nn.MaxPool2d(2))][:-1]
        )

        def branch(stage: int, outputs: int) -> nn.Module:
            body = _convs([185, *[128] * 5], 7) if stage else _convs([128] * 4, 3)
            hidden = 128 if stage else 512
            return nn.Sequential(*body, *_convs([128, hidden], 1), nn.Conv2d(hidden, outputs, 1))

        self.stages = nn.ModuleList(
            nn.ModuleList(branch(stage, n) for n in (38, 19)) for stage in range(6)
        )

    def forward(self, image: Tensor) -> Tensor:
        x = features = self.trunk(image)
        for stage in self.stages:
            x = torch.cat([*(branch(x) for branch in stage), features], 1)
        return x[:, :57]


def _channels_last(net: nn.Module, x: Tensor) -> Run:
    """The faster layout for oneDNN and cuDNN."""
    layout = {"memory_format": torch.channels_last}
    return functools.partial(net.to(x.device, **layout).eval(), x.contiguous(**layout))


def _machine(machine: PoseMachine, image: Tensor) -> Run:
    return lambda: machine(image).fields


def openpose_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    fast, peer = load_detector("fast").to(device), OpenPose()
    for width, height in [(164, 96)] if quick else _SIZES:
        image = torch.rand(1, 3, height, width, device=device)
        contenders = {
            "meshgraph": functools.partial(_machine, fast, image),
            "OpenPose": functools.partial(_channels_last, peer, image),
        }
        yield Case({"picture": f"{width}x{height}"}, contenders, other_networks=["OpenPose"])


def tucker_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    fast = load_detector("fast").to(device)
    whole = PoseMachine(**fast.config).to(device).eval()
    for width, height in _SIZES[: 1 if quick else 4]:
        image = torch.rand(1, 3, height, width, device=device)
        nets = {"meshgraph": fast, "unfactorized": whole}
        contenders = {name: functools.partial(_machine, net, image) for name, net in nets.items()}
        labels = {"network": "fast", "input": f"{width}x{height}"}
        yield Case(labels, contenders, other_networks=["unfactorized"])
    stack = nn.Sequential(*_convs([192] * 5, 3))
    small = factorize(stack, 0.25).to(device).eval()
    for batch, width, height in [(1, 82, 46), (16, 28, 28)][: 1 if quick else 2]:
        x = torch.randn(batch, 192, height, width, device=device)
        contenders = {
            "meshgraph": lambda x=x: functools.partial(small, x),
            "unfactorized": functools.partial(_channels_last, stack, x),
        }
        yield Case(
            {"network": "four 3x3, 192 wide", "input": f"{batch} of {width}x{height}"},
            contenders,
            other_networks=["unfactorized"],
        )
