"""Runs stock convolution layers through :func:`~meshgraph.ops.convolution.convolution_chain`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from meshgraph.ops.convolution import Convolution, convolution_chain, serves
from meshgraph.ops.runtime import probes

_CLAMPS = {nn.ReLU: (0.0, math.inf), nn.ReLU6: (0.0, 6.0)}


def _convolution(conv: Any) -> Convolution | None:
    (stride, other), (dilation, _) = conv.stride, conv.dilation
    reach = dilation if conv.kernel_size == (3, 3) else 0
    if (
        stride != other
        or conv.dilation[1] != dilation
        or conv.padding != (reach, reach)
        or conv.padding_mode != "zeros"
        or conv.groups not in (1, conv.in_channels)
    ):
        return None
    return Convolution(
        conv.weight, conv.bias, stride=stride, dilation=dilation, depthwise=conv.groups > 1
    )


def _steps(layers: Iterable[Any]) -> list[Convolution] | None:
    """``None`` unless the layers are convolutions, each with a norm and a rectifier at most."""
    steps: list[Any] = []
    for layer in layers:
        kind = type(layer)
        if probes.has_hooks(layer):
            return None
        if kind is nn.Identity:
            continue
        if kind is nn.Conv2d:
            steps.append(_convolution(layer))
        elif not steps or steps[-1].low == 0:
            return None
        elif kind in _CLAMPS:
            steps[-1] = Convolution._make((*steps[-1][:7], *_CLAMPS[kind], *steps[-1][9:]))
        elif kind.__name__ in ("BatchNorm2d", "BatchNormAct2d"):  # timm's, less its children
            if layer.training or steps[-1].mean is not None:
                return None
            if not layer.affine or layer.running_mean is None:
                return None
            statistics = (
                layer.running_mean,
                layer.running_var,
                layer.weight,
                layer.bias,
                layer.eps,
            )
            steps[-1] = Convolution._make((*steps[-1][:2], *statistics, *steps[-1][7:]))
        else:
            return None
        if steps[-1] is None:
            return None
    return steps


def run_fused(x: Tensor, layers: Sequence[nn.Module], plus: Tensor | None = None) -> Tensor | None:
    """The layers in turn, and ``plus`` added; or ``None`` if they have to run themselves."""
    steps = _steps(layers) if serves(x) and not probes.has_hooks(layers[0]) else None
    return convolution_chain(x, steps, plus) if steps else None


def run_layers(x: Tensor, layers: Sequence[nn.Module], plus: Tensor | None = None) -> Tensor:
    """As :func:`run_fused`, and otherwise layer by layer."""
    if (out := run_fused(x, layers, plus)) is not None:
        return out
    for layer in layers:
        x = layer(x)
    return x if plus is None else plus + x
