"""Runs stock convolution layers through :func:`~meshgraph.ops.convolution.convolution_chain`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.ops.convolution import BatchNorm, Convolution, convolution_chain, serves


def convolve(conv: nn.Module, x: Tensor) -> Tensor:
    """``conv(x)``, by the kernel where that can stand in for it."""
    out = run_fused(x, [conv])
    return conv(x) if out is None else out


def run_layers(x: Tensor, layers: Sequence[nn.Module], residual: Tensor | None = None) -> Tensor:
    """The layers in turn, plus ``residual``: as one kernel if possible, and else one by one."""
    out = run_fused(x, layers, residual)
    if out is not None:
        return out
    for layer in layers:
        x = layer(x)
    return x if residual is None else residual + x


def run_fused(
    x: Tensor, layers: Iterable[nn.Module], residual: Tensor | None = None
) -> Tensor | None:
    """The layers in turn, plus ``residual``, as one kernel; or ``None`` if they must be called."""
    if not serves(x):
        return None
    steps = as_steps(layers)
    return convolution_chain(x, steps, residual) if steps else None


def as_steps(
    layers: Iterable[Any], norm_kind: type[nn.BatchNorm2d] = nn.BatchNorm2d
) -> list[Convolution] | None:
    """The kernel's steps that do what the layers do, or ``None`` if they must be called.

    Args:
        layers: Convolutions, each followed by at most a batch norm and then a ReLU or ReLU6.
            There may be ``nn.Identity`` anywhere.
        norm_kind: The class of the batch norms. If a subclass does more than normalise, the
            caller lists those further layers after each norm.
    """
    known_kinds = (nn.Identity, nn.Conv2d, norm_kind, nn.ReLU, nn.ReLU6)
    steps: list[Convolution] = []
    for layer in layers:
        kind = type(layer)
        if kind not in known_kinds or not may_bypass(layer, kind):
            return None
        if kind is nn.Identity:
            continue

        if kind is nn.Conv2d:
            step = _as_convolution(layer)
        elif not steps:
            return None
        elif kind is norm_kind:
            step = _with_norm(steps.pop(), layer)
        else:
            step = _with_clamp(steps.pop(), layer)

        if step is None:
            return None
        steps.append(step)
    return steps


def _as_convolution(conv: nn.Conv2d) -> Convolution | None:
    weight = conv.weight
    stride = conv.stride[0]
    dilation = conv.dilation[0]
    padding = dilation if weight.shape[-1] == 3 else 0
    if (
        conv.stride != (stride, stride)
        or conv.dilation != (dilation, dilation)
        or conv.padding != (padding, padding)
        or conv.padding_mode != "zeros"
        or conv.groups not in (1, conv.in_channels)
    ):
        return None
    return Convolution(
        weight=weight, bias=conv.bias, stride=stride, dilation=dilation, depthwise=conv.groups > 1
    )


def _is_clamped(step: Convolution) -> bool:
    return step.low > -math.inf or step.high < math.inf


def _with_norm(step: Convolution, layer: Any) -> Convolution | None:
    if layer.training or step.norm is not None or _is_clamped(step):
        return None
    # A layer without statistics or without an affine map has None here, which the op declines.
    norm = BatchNorm(
        mean=layer.running_mean,
        variance=layer.running_var,
        weight=layer.weight,
        bias=layer.bias,
        eps=layer.eps,
    )
    return step._replace(norm=norm)


def _with_clamp(step: Convolution, layer: nn.ReLU | nn.ReLU6) -> Convolution | None:
    if _is_clamped(step):
        return None
    if isinstance(layer, nn.ReLU6):
        return step._replace(low=layer.min_val, high=layer.max_val)
    return step._replace(low=0.0)
