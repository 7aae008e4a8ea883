"""Runs a semantic network's inference as one kernel, whenever no caller could tell."""

import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.models.lifting.semantic_unit import SemanticUnit
from meshgraph.nn import SemanticGraphConv
from meshgraph.nn.fusion.bypass import needs_messages
from meshgraph.nn.fusion.normalization import norm_tensors, rectifier_slope
from meshgraph.ops import AttentionPattern
from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.memory import dense_rows
from meshgraph.ops.runtime.modes import autocast_dtype, is_eager, needs_grad, needs_plain_ops
from meshgraph.ops.semantic_program import Step

_MAX_NODES = 256  # larger graphs outgrow the cache, and are better shared out layer by layer
_is_training, _eps = operator.attrgetter("training"), operator.attrgetter("eps")


def conv_step(
    conv: Any, norm: Any, activation: Any, source: int, target: int, gated: int = -1, skip: int = -1
) -> Step | None:
    """The step for these modules, or ``None`` if they are not the stock ones."""
    if type(conv) is not SemanticGraphConv or needs_messages(conv) or conv.in_channels <= 0:
        return None
    statistics = (None,) * 4 if norm is None else norm_tensors(norm, conv.logits)
    slope = None if activation is None else rectifier_slope(activation, conv.logits)
    if statistics is None or (slope is None) != (activation is None) or not conv.channelwise:
        return None
    tensors: list[Any] = [
        t if t is None else t.detach()
        for t in (conv.weight, conv.logits, conv.bias, *statistics, slope)
    ]
    if not all(
        t is None or (t.is_cpu and t.dtype == torch.float32 and t.is_contiguous()) for t in tensors
    ):
        return None
    weight, *rest, slope = tensors
    eps = 0.0 if norm is None else norm.eps
    return Step._make(
        (weight.flatten(1), *rest, eps, slope, conv.in_channels, source, target, gated, skip)
    )


def unit_step(unit: Any, source: int, target: int, skip: int = -1) -> Step | None:
    stock = type(unit) is SemanticUnit
    return (
        conv_step(unit.conv, unit.norm, unit.activation, source, target, skip=skip)
        if stock
        else None
    )


def _widths_agree(steps: list[Any]) -> bool:
    widths = {0: steps[0].inputs}
    for step in steps:
        outputs = step.logits.shape[1]
        if step.weight.shape != (widths[step.source], 2 * outputs):
            return False
        if any(widths[buffer] != outputs for buffer in (step.gated, step.skip) if buffer >= 0):
            return False
        widths[step.target] = outputs
    return True


class _Plan:
    """A network's program, with what must stay as it is for the program to stand for it.

    It is checked at every call, so the checks are flat lists that C loops run through.
    """

    def __init__(self, net: nn.Module, steps: list[Any]) -> None:
        self.modules = list(net.modules())[1:]  # holding the network itself would keep it alive
        convs = [m for m in self.modules if isinstance(m, SemanticGraphConv)]
        self.norms = [m for m in self.modules if isinstance(m, nn.BatchNorm1d)]
        self.convs = convs
        self.children = [m._modules for m in (net, *self.modules)]
        self.seen_children = [dict(children) for children in self.children]
        tables: list[Any] = [table for m in self.modules for table in (m._parameters, m._buffers)]
        self.tables, self.names = zip(
            *((t, n) for t in tables for n in t if t[n] is not None), strict=True
        )
        self.program: Any = None
        if all(steps) and _widths_agree(steps) and convs[0].num_nodes <= _MAX_NODES:
            graph = convs[0].edge_index
            if all(
                torch.equal(c.edge_index, graph) and len(c.logits) == graph.shape[1] for c in convs
            ):
                self.shape = (convs[0].num_nodes, steps[0].inputs)
                pattern = AttentionPattern(graph, convs[0].num_nodes)
                self.program = load_kernels("cpu", "semantic_program").Program(steps, pattern)
        self.seen_state = self.state()

    def hooked(self) -> bool:
        return any(map(probes.has_hooks, self.modules)) or any(map(needs_messages, self.convs))

    def tensors(self) -> Any:
        return map(dict.get, self.tables, self.names)

    def state(self) -> Any:
        try:
            return [*map(Tensor.data_ptr, self.tensors()), *map(_eps, self.norms), self.hooked()]
        except (TypeError, ValueError, RuntimeError):  # a tensor is gone, or has no memory yet
            return None

    def is_current(self) -> bool:
        return self.children == self.seen_children and self.state() == self.seen_state


_plans: weakref.WeakKeyDictionary[nn.Module, _Plan] = weakref.WeakKeyDictionary()


def infer(net: nn.Module, x: Tensor, steps: Callable[[], list[Step | None]]) -> Tensor | None:
    """``net(x)`` from one kernel, or ``None`` if the layers have to run."""
    if not is_eager() or type(x) is not Tensor or not x.is_cpu or x.dtype != torch.float32:
        return None
    if needs_plain_ops() or autocast_dtype(x):
        return None
    plan = _plans.get(net)
    if plan is None or not plan.is_current():
        if needs_grad([x, *net.parameters()]):
            return None
        plan = _plans[net] = _Plan(net, steps())
    if plan.program is None or plan.hooked() or any(map(_is_training, plan.modules)):
        return None
    if x.shape[-2:] != plan.shape or not x.numel() or needs_grad([x]) or needs_grad(plan.tensors()):
        return None
    if x.dim() == 3:
        return plan.program(dense_rows(x))
    return plan.program(dense_rows(x.reshape(-1, *plan.shape))).view(*x.shape[:-1], -1)
