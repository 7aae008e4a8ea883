"""Runs timm's MobileNets with each block as one kernel, wherever no gradient is needed.

Only a backbone that has been through :func:`~meshgraph.nn.accelerate` comes here.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.nn.fusion.convolutions import run_fused
from meshgraph.ops.convolution import has_kernel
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


def fused_maps(net: Any, x: Tensor) -> list[Tensor]:
    """``net(x)``. A block that needs a gradient, or that the kernel declines, is called."""
    output_stages = probes.output_stages(net)
    stem = [net.conv_stem, net.bn1]  # it joins the first block's kernel
    maps = []
    for number, stage in enumerate(net.blocks, start=1):
        for block in stage:
            x = _run_block(block, x, stem)
            stem = []
        if number in output_stages:
            maps.append(x)
    return maps


def _run_block(block: nn.Module, x: Tensor, stem: Sequence[nn.Module]) -> Tensor:
    """Runs the layers of ``stem`` and then ``block``. The kernel is in float32 under autocast."""
    with torch.autocast("cpu", enabled=False) if autocast_dtype(x) else contextlib.nullcontext():
        out = _run_block_fused(block, x, stem)
    if out is not None:
        return out

    x = x.contiguous(memory_format=torch.channels_last)  # PyTorch's faster layout
    for layer in (*stem, block):
        x = layer(x)
    return x


def _run_block_fused(block: Any, x: Tensor, stem: Sequence[nn.Module]) -> Tensor | None:
    """``None`` if the block has to be called."""
    names = _layer_names().get(type(block))
    if names is None or not may_bypass(block, type(block)):
        return None
    if block.conv_s2d is not None or not may_bypass(block.drop_path, nn.Identity):
        return None
    if stem and block.has_skip:  # the residual would be the stem's output, which is not stored
        return None

    # Children are looked up in dictionaries, which is many times faster than by attribute.
    children = probes.own_children(block)
    block_layers = [children.get(name) for name in names]
    norm_class = _norm_class()
    layers: list[Any] = []
    for layer in (*stem, *block_layers):
        layers.append(layer)
        if type(layer) is norm_class:  # which ends by calling these two
            norm_children = probes.own_children(layer)
            layers += [norm_children.get("drop"), norm_children.get("act")]
    return run_fused(x, layers, residual=x if block.has_skip else None, norm_kind=norm_class)
