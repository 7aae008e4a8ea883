"""Runs timm's MobileNets with each block as one kernel, wherever no gradient is needed."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.nn.fusion.convolutions import run_fused
from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.modes import autocast_dtype, is_eager, needs_plain_ops

# These blocks run their children in order.
_BLOCKS = ("InvertedResidual", "DepthwiseSeparableConv")


def is_mobile(net: Any) -> bool:
    return type(net).__name__ == "EfficientNetFeatures"


def _flat(layers: Any) -> list[nn.Module]:
    """Each layer, followed by what timm keeps inside it: a norm's dropout and activation."""
    return [part for layer in layers for part in (layer, *layer._modules.values())]


def _block(block: Any, x: Tensor, before: Sequence[nn.Module] = ()) -> Tensor | None:
    if (
        type(block).__name__ not in _BLOCKS
        or probes.has_hooks(block)
        or (before and block.has_skip)
    ):
        return None
    return run_fused(x, _flat([*before, *block._modules.values()]), x if block.has_skip else None)


def can_fuse(net: Any, x: Tensor) -> bool:
    """Whether :func:`mobile_maps` may stand in for ``net``."""
    if not (is_mobile(net) and x.is_cpu and is_eager()) or needs_plain_ops():
        return False
    hooked = any(probes.has_hooks(module) for module in (net, *net.blocks))
    return not (hooked or net.feature_hooks or net.grad_checkpointing or 0 in net._stage_out_idx)


def mobile_maps(net: Any, x: Tensor) -> list[Tensor]:
    """``net(x)``. Blocks that are not trained stay in float32 under autocast."""
    exact = torch.autocast("cpu", enabled=False) if autocast_dtype(x) else contextlib.nullcontext()
    stem, maps = [net.conv_stem, net.bn1], []  # the stem joins the first block's kernel
    for index, stage in enumerate(net.blocks, 1):
        for block in stage:
            with exact:
                fused = _block(block, x, stem)
            if fused is None:
                fused = nn.Sequential(*stem, block)(x.contiguous(memory_format=torch.channels_last))
            x, stem = fused, []
        if index in net._stage_out_idx:
            maps.append(x)
    return maps
