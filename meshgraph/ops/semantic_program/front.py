"""Runs steps as one kernel, having checked at each call that the kernel would read them right."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.runtime.backends import choose_backend, load_kernels
from meshgraph.ops.runtime.custom_op import PLAIN_TENSOR_TYPES
from meshgraph.ops.runtime.memory import dense_rows
from meshgraph.ops.runtime.modes import autocast_dtype, is_eager, needs_grad
from meshgraph.ops.semantic_program.steps import INPUT_BUFFER, Step

MAX_NODES = 256
"""Larger graphs outgrow the processor's cache, and are better shared out layer by layer."""

_element_format = operator.attrgetter("__class__", "is_cpu", "dtype", "shape")


def suits_input(x: Tensor) -> bool:
    """Whether the kernel could serve ``x`` ``[..., N, C]``, the way that this call is being run."""
    if not is_eager() or type(x) is not Tensor:
        return False
    if choose_backend("auto", ("cpu", "torch"), x) != "cpu":
        return False
    if x.dtype != torch.float32 or autocast_dtype(x) or needs_grad([x]):
        return False
    return x.dim() >= 2 and x.numel() > 0 and x.shape[-2] <= MAX_NODES


def _is_readable(tensor: Any, *shape: int, dtype: torch.dtype = torch.float32) -> bool:
    """Whether the kernel can read ``tensor`` as an array of this shape."""
    if type(tensor) not in PLAIN_TENSOR_TYPES or tensor.shape != shape:
        return False
    return tensor.is_cpu and tensor.dtype == dtype and tensor.is_contiguous()


def _has_readable_tensors(step: Step) -> bool:
    conv = step.conv
    channels = conv.out_channels
    if not _is_readable(conv.weight, conv.in_channels, 2, channels):
        return False
    if not _is_readable(conv.logits, conv.edge_index.shape[-1], channels):
        return False
    if step.slope is not None and not _is_readable(step.slope, 1):
        return False

    vectors = [] if conv.bias is None else [conv.bias]
    if step.norm is not None:
        vectors += [step.norm.mean, step.norm.variance, step.norm.weight, step.norm.bias]
    return all(_is_readable(vector, channels) for vector in vectors)


def _widths_agree(steps: Sequence[Step]) -> bool:
    """Whether each step finds as many channels in the buffers as it expects."""
    widths = {INPUT_BUFFER: steps[0].conv.in_channels}
    for step in steps:
        if widths[step.source] != step.conv.in_channels:
            return False
        for buffer in (step.gated, step.skip):
            if buffer is not None and widths[buffer] != step.conv.out_channels:
                return False
        widths[step.target] = step.conv.out_channels
    return True


def _share_graph(steps: Sequence[Step]) -> bool:
    first = steps[0].conv
    for step in steps:
        conv = step.conv
        if conv.num_nodes != first.num_nodes:
            return False
        if not _is_readable(conv.edge_index, *first.edge_index.shape, dtype=torch.int64):
            return False
        if not torch.equal(conv.edge_index, first.edge_index):
            return False
    return True


def _weights_of(steps: Sequence[Step]) -> list[Tensor]:
    tensors = []
    for step in steps:
        tensors += [step.conv.weight, step.conv.logits, step.conv.bias, step.slope]
        if step.norm is not None:
            tensors += [step.norm.mean, step.norm.variance, step.norm.weight, step.norm.bias]
    return [tensor for tensor in tensors if tensor is not None]


def _layout(tensors: list[Tensor]) -> list[Any]:
    """Where the tensors' values lie, and all that decides how they are to be read."""
    return [
        *map(Tensor.data_ptr, tensors),
        *map(Tensor.is_contiguous, tensors),
        *map(_element_format, tensors),
    ]


def _memory_of(tensor: Tensor) -> Any:
    """A view of a contiguous tensor's bytes, which is valid while its layout stays the same."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())


class _Packing(NamedTuple):
    """The kernel's call, and what it was packed from."""

    call: Callable[[Tensor], Tensor]
    layout: list[Any]
    graph_memory: list[Any]
    graph_bytes: list[bytes]


class SemanticProgram:
    """Steps that run as one kernel, on whatever their tensors hold at the time.

    The kernel reads the weights' own memory. So the steps are checked and packed again whenever a
    weight has another address, device, type, shape or order in memory, or a graph has other edges.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._weights = _weights_of(steps)
        self._graphs = [step.conv.edge_index for step in steps]
        self._input_shape = (steps[0].conv.num_nodes, steps[0].conv.in_channels)
        self._packing: _Packing | None = None

    def _pack(self) -> _Packing | None:
        steps = self._steps
        if not all(map(_has_readable_tensors, steps)):
            return None
        if not _widths_agree(steps) or not _share_graph(steps):
            return None
        pattern = AttentionPattern(steps[0].conv.edge_index, steps[0].conv.num_nodes)
        call = load_kernels("cpu", "semantic_program").PackedSteps(steps, pattern)
        memory = [_memory_of(edge_index) for edge_index in self._graphs]
        layout = _layout(self._weights + self._graphs)
        return _Packing(call, layout, graph_memory=memory, graph_bytes=list(map(bytes, memory)))

    def _is_current(self, packing: _Packing) -> bool:
        if _layout(self._weights + self._graphs) != packing.layout:
            return False
        return list(map(bytes, packing.graph_memory)) == packing.graph_bytes

    def run(self, x: Tensor) -> Tensor | None:
        """``[..., N, in] -> [..., N, out]``, or ``None`` if the kernel cannot run these steps.

        ``x`` must have passed :func:`suits_input`.
        """
        if x.shape[-2:] != self._input_shape or needs_grad(self._weights):
            return None

        packing = self._packing
        if packing is None or not self._is_current(packing):
            packing = self._packing = self._pack()
        if packing is None:
            return None

        if x.dim() == 3:  # on one pose, even the time of a view shows
            return packing.call(dense_rows(x))
        out = packing.call(dense_rows(x.reshape(-1, *self._input_shape)))
        return out.view(*x.shape[:-1], -1)
