"""The records that the kernel reads: one for each step, and one for each thread.

Each is a named tuple with its C layout beside it. In the kernel a tensor is an ``Array``, and one
that is ``None`` is false.
"""

import math
from typing import Any, NamedTuple

import torch
from numba import types
from torch import Tensor

from meshgraph.ops.linear import cpu as matmul
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.runtime.cpu.array import Array
from meshgraph.ops.runtime.cpu.record import Record
from meshgraph.ops.semantic_program.steps import NUM_BUFFERS, Step

NO_BUFFER = -1
_ROW_PADDING = 16  # channels, which spread a buffer's rows over the cache's sets

_MATRIX = matmul.KINDS["Matrix"]
_SCALARS = matmul.KINDS["Scalars"]
_VECTOR = Array(torch.float32, 1, (1, matmul.WIDTH), clipped=True)
_INDEX = Array(torch.int32, 1)


class FlatStep(NamedTuple):
    """A ``Step`` as the kernel reads it."""

    weight: Any  # [in_channels, 2 * out_channels]
    logits: Any
    bias: Any
    slope: Any
    in_channels: int
    source: int
    target: int
    gated: int
    skip: int
    mean: Any = None
    variance: Any = None
    norm_weight: Any = None
    norm_bias: Any = None
    eps: float = 0.0


FLAT_STEP = Record(
    FlatStep(
        weight=_MATRIX,
        logits=_MATRIX,
        bias=_VECTOR,
        slope=_SCALARS,
        in_channels=types.int64,
        source=types.int64,
        target=types.int64,
        gated=types.int64,
        skip=types.int64,
        mean=_VECTOR,
        variance=_VECTOR,
        norm_weight=_VECTOR,
        norm_bias=_VECTOR,
        eps=types.float64,
    )
)


def flatten_step(step: Step) -> FlatStep:
    flat = FlatStep(
        weight=step.conv.weight.flatten(1),
        logits=step.conv.logits,
        bias=step.conv.bias,
        slope=step.slope,
        in_channels=step.conv.in_channels,
        source=step.source,
        target=step.target,
        gated=NO_BUFFER if step.gated is None else step.gated,
        skip=NO_BUFFER if step.skip is None else step.skip,
    )
    if step.norm is None:
        return flat
    mean, variance, weight, bias, eps = step.norm
    return flat._replace(mean=mean, variance=variance, norm_weight=weight, norm_bias=bias, eps=eps)


class Workspace(NamedTuple):
    """One thread's working memory, and the graph. A row is one node of one sample."""

    buffers: Any  # [NUM_BUFFERS, rows, width]
    buffer_scalars: Any  # the same memory, which the matrix product reads a number at a time
    buffer_stride: int
    projections: Any  # [rows, 2 * width]: what a node sends to itself, and to its neighbours
    edge_weights: Any  # [steps, E, width], which are kept from call to call
    seen_logits: Any  # [steps, E, width]: what those were computed from, or NaN
    panel: Any  # for the matrix product
    ptr: Any  # with the next two, each node's incoming edges, as in an Adjacency
    neighbour: Any
    edge: Any
    no_bias: Any = None  # for the matrix product


WORKSPACE = Record(
    Workspace(
        buffers=_MATRIX,
        buffer_scalars=_SCALARS,
        buffer_stride=types.int64,
        projections=_MATRIX,
        edge_weights=_MATRIX,
        seen_logits=_MATRIX,
        panel=matmul.KINDS["Panels"],
        ptr=_INDEX,
        neighbour=_INDEX,
        edge=_INDEX,
        no_bias=_MATRIX,
    )
)


def new_workspace(
    like: Tensor, pattern: AttentionPattern, rows: int, channels: int, steps: int
) -> Workspace:
    """For up to ``rows`` rows of up to ``channels`` channels."""
    width = math.ceil(channels / matmul.WIDTH) * matmul.WIDTH + _ROW_PADDING
    buffers = like.new_zeros(NUM_BUFFERS, rows, width)
    incoming = pattern.by_target
    return Workspace(
        buffers=buffers,
        buffer_scalars=buffers,
        buffer_stride=rows * width,
        projections=like.new_zeros(rows, 2 * width),
        edge_weights=like.new_zeros(steps, pattern.num_edges, width),
        seen_logits=like.new_full((steps, pattern.num_edges, width), math.nan),
        panel=matmul.allocate_panels(like, 1),
        ptr=incoming.ptr,
        neighbour=incoming.neighbour,
        edge=incoming.edge,
    )
