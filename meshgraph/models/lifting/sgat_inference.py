"""Runs an ``SGATNet`` as one kernel, for the copies that ``accelerate`` makes."""

from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.models.lifting.semantic_unit import SemanticUnit
from meshgraph.models.lifting.sgat_block import SGATBlock
from meshgraph.nn import SemanticGraphAttention, SemanticGraphConv
from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.nn.fusion.module_snapshot import ReadingCache
from meshgraph.ops.semantic_program import Conv, Norm, SemanticProgram, Step, suits_input

# What the kernel's three buffers hold. The input arrives in the first.
_RESIDUAL, _HIDDEN, _SQUEEZED = range(3)

_RELU_SLOPE = torch.zeros(1, dtype=torch.float32, device="cpu")
_UNTOUCHED_MODULE = nn.Identity()


class _MustBeCalled(Exception):
    """A module does something that the kernel would leave out."""


def _read_conv(conv: Any) -> Conv:
    if not may_bypass(conv, SemanticGraphConv):
        raise _MustBeCalled
    return Conv(
        weight=conv.weight,
        logits=conv.logits,
        bias=conv.bias,
        edge_index=conv.edge_index,
        in_channels=conv.in_channels,
        out_channels=conv.out_channels,
        num_nodes=conv.num_nodes,
    )


def _read_norm(norm: Any) -> Norm:
    if not may_bypass(norm, nn.BatchNorm1d) or norm.training:
        raise _MustBeCalled
    return Norm(norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.eps)


def _read_slope(activation: Any) -> Tensor:
    if may_bypass(activation, nn.PReLU):
        return activation.weight
    if may_bypass(activation, nn.ReLU):
        return _RELU_SLOPE
    raise _MustBeCalled


def _unit_step(unit: Any, source: int, target: int, skip: int | None = None) -> Step:
    if not may_bypass(unit, SemanticUnit) or unit.training:
        raise _MustBeCalled
    conv = _read_conv(unit.conv)
    norm = _read_norm(unit.norm)
    slope = _read_slope(unit.activation)
    return Step(source, target, conv, norm, slope, skip=skip)


def _gate_steps(gate: Any) -> list[Step]:
    """Gates the hidden features, and adds them to the residual ones."""
    if not may_bypass(gate, SemanticGraphAttention) or "gate" in vars(gate):  # a method of it
        raise _MustBeCalled
    return [
        Step(_HIDDEN, _SQUEEZED, _read_conv(gate.squeeze), slope=_read_slope(gate.activation)),
        Step(_SQUEEZED, _RESIDUAL, _read_conv(gate.excite), gated=_HIDDEN, skip=_RESIDUAL),
    ]


def _block_steps(block: Any) -> list[Step]:
    if not may_bypass(block, SGATBlock):
        raise _MustBeCalled
    first = _unit_step(block.first, source=_RESIDUAL, target=_HIDDEN)
    if block.gate is None:
        second = _unit_step(block.second, source=_HIDDEN, target=_RESIDUAL, skip=_RESIDUAL)
        return [first, second]
    second = _unit_step(block.second, source=_HIDDEN, target=_HIDDEN)
    return [first, second, *_gate_steps(block.gate)]


def _read_program(net: Any) -> SemanticProgram | None:
    """What ``SGATNet.forward`` would do now, or ``None`` if its layers have to be called."""
    if not may_bypass(net.blocks, nn.ModuleList):
        return None
    try:
        steps = [_unit_step(net.input, source=_RESIDUAL, target=_RESIDUAL)]
        for block in net.blocks:
            steps += _block_steps(block)
        steps.append(Step(_RESIDUAL, _RESIDUAL, _read_conv(net.output)))
    except _MustBeCalled:
        return None
    return SemanticProgram(steps)


class SGATKernel:
    """Reads a network as a program, and reads it again whenever any of its modules has changed.

    On one pose, reading it at every call would take half as long as the kernel does.
    """

    def __init__(self) -> None:
        self._program = ReadingCache(_read_program)

    def run(self, net: nn.Module, x: Tensor) -> Tensor | None:
        """``net(x)``, or ``None`` if its layers have to be called."""
        # What keeps even an untouched module from being bypassed, such as a global hook, is not
        # in the snapshot.
        if not suits_input(x) or not may_bypass(_UNTOUCHED_MODULE, nn.Identity):
            return None

        program = self._program.get(net)
        return None if program is None else program.run(x)
