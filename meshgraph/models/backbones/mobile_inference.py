"""Runs timm's MobileNets with each block as one kernel, wherever no gradient is needed.

Only a backbone that has been through :func:`~meshgraph.nn.accelerate` comes here.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.nn.fusion.convolutions import as_steps
from meshgraph.ops.convolution import Convolution, convolution_chain, has_kernel, serves
from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.modes import autocast_dtype


@functools.cache
def _network_class() -> type:
    """timm builds MobileNetV1 and V2 as EfficientNets."""
    from timm.models.efficientnet import EfficientNetFeatures

    return EfficientNetFeatures


@functools.cache
def _norm_class() -> type[nn.BatchNorm2d]:
    from timm.layers import BatchNormAct2d

    return BatchNormAct2d


@functools.cache
def _layer_names() -> dict[type, tuple[str, ...]]:
    """For each kind of block, the children that its ``forward`` calls, in order."""
    separable, inverted_residual = probes.mobile_block_classes()
    return {
        separable: ("conv_dw", "bn1", "aa", "se", "conv_pw", "bn2"),
        inverted_residual: ("conv_pw", "bn1", "conv_dw", "bn2", "aa", "se", "conv_pwl", "bn3"),
    }


def is_mobile(net: nn.Module) -> bool:
    """Whether ``net`` is a timm feature extractor of MobileNetV2's family."""
    return type(net) is _network_class()


def can_fuse(net: Any, x: Tensor) -> bool:
    """Whether :func:`fused_maps` may stand in for ``net`` on the device of ``x``."""
    if not (has_kernel(x) and may_bypass(net, _network_class())):
        return False
    returns_stem = 0 in probes.output_stages(net)
    if returns_stem or net.feature_hooks or net.grad_checkpointing:
        return False
    return all(may_bypass(stage, nn.Sequential) and len(stage) > 0 for stage in net.blocks)


class Block(NamedTuple):
    """One of the network's blocks, and for the first also the stem before it."""

    modules: list[nn.Module]
    steps: list[Convolution] | None
    """What the kernel does in their place, or ``None`` if they have to be called."""
    has_skip: bool


def read_stages(net: Any) -> list[list[Block]]:
    """The blocks of each stage of a network that :func:`can_fuse`."""
    stem = [net.conv_stem, net.bn1]
    stages = []
    for stage in net.blocks:
        blocks = []
        for block in stage:
            steps = _read_steps(block, stem)
            blocks.append(Block([*stem, block], steps, has_skip=bool(steps) and block.has_skip))
            stem = []
        stages.append(blocks)
    return stages


def _read_steps(block: Any, stem: Sequence[nn.Module]) -> list[Convolution] | None:
    names = _layer_names().get(type(block))
    if names is None or not may_bypass(block, type(block)):
        return None
    if block.conv_s2d is not None or not may_bypass(block.drop_path, nn.Identity):
        return None
    if stem and block.has_skip:  # the residual would be the stem's output, which is not stored
        return None

    layers = []
    for layer in (*stem, *(getattr(block, name, None) for name in names)):
        layers.append(layer)
        if type(layer) is _norm_class():  # which ends by calling these two
            layers += [getattr(layer, "drop", None), getattr(layer, "act", None)]
    return as_steps(layers, norm_kind=_norm_class())


def fused_maps(net: Any, stages: list[list[Block]], x: Tensor) -> list[Tensor]:
    """``net(x)``. A block that needs a gradient, or that the kernel declines, is called."""
    output_stages = probes.output_stages(net)
    maps = []
    for number, blocks in enumerate(stages, start=1):
        for block in blocks:
            x = _run_block(block, x)
        if number in output_stages:
            maps.append(x)
    return maps


def _run_block(block: Block, x: Tensor) -> Tensor:
    """The kernel is in float32 even under autocast."""
    with torch.autocast("cpu", enabled=False) if autocast_dtype(x) else contextlib.nullcontext():
        if block.steps and serves(x):
            out = convolution_chain(x, block.steps, residual=x if block.has_skip else None)
            if out is not None:
                return out

    x = x.contiguous(memory_format=torch.channels_last)  # PyTorch's faster layout
    for module in block.modules:
        x = module(x)
    return x
