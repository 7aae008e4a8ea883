"""Runs timm's MobileNets with each block as one kernel, wherever no gradient is needed."""

from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.nn.chains import run_fused
from meshgraph.nn.fusion import hook_tables
from meshgraph.ops.convolution import serves

# These blocks run their children in order.
_BLOCKS = ("InvertedResidual", "DepthwiseSeparableConv")


def is_mobile(net: Any) -> bool:
    return type(net).__name__ == "EfficientNetFeatures" and not (
        net.feature_hooks
        or net.grad_checkpointing
        or any(any(hook_tables(m)) for m in (net, *net.blocks))
    )


def _flat(layers: Any) -> list[nn.Module]:
    """Each layer, followed by what timm keeps inside it: a norm's dropout and activation."""
    return [part for layer in layers for part in (layer, *layer._modules.values())]


def _block(block: Any, x: Tensor) -> Tensor | None:
    if type(block).__name__ not in _BLOCKS or any(hook_tables(block)):
        return None
    return run_fused(x, _flat(block._modules.values()), block.has_skip)


def _for_onednn(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def mobile_maps(net: Any, x: Tensor) -> list[Tensor]:
    """``net(x)``. Blocks that are not trained stay in float32 under autocast."""
    with torch.autocast("cpu", enabled=False):
        fused = run_fused(x, _flat([net.conv_stem, net.bn1])) if serves(x) else None
    x = net.bn1(net.conv_stem(_for_onednn(x))) if fused is None else fused
    maps = [x] if 0 in net._stage_out_idx else []
    for index, stage in enumerate(net.blocks, 1):
        for block in stage:
            with torch.autocast("cpu", enabled=False):
                fused = _block(block, x)
            x = block(_for_onednn(x)) if fused is None else fused
        if index in net._stage_out_idx:
            maps.append(x)
    return maps
