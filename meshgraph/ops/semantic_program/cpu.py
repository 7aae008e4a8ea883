"""Runs a whole semantic network in one call, a few samples at a time so that they stay in cache.

On one pose, a call from Python for each layer would take ten times as long as the arithmetic.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from meshgraph.ops.linear.cpu import KINDS, WIDTH, multiply
from meshgraph.ops.normalization.cpu import rectify
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.runtime.cpu.array import full, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.vector import exp, sqrt, totals, where_above
from meshgraph.ops.runtime.memory import allocate
from meshgraph.ops.semantic.cpu import mix, softmax
from meshgraph.ops.semantic_program.cpu_records import (
    FLAT_STEP,
    NO_BUFFER,
    WORKSPACE,
    FlatStep,
    Workspace,
    flatten_step,
    new_workspace,
)
from meshgraph.ops.semantic_program.steps import INPUT_BUFFER, Step

# The kernel's argument types. Kernel looks them up by these names.
type Steps = Any  # a table of FlatStep
type Workspaces = Any  # a table of Workspace
type Matrix = Any

_ROWS_PER_TASK = 192  # a row is one node of one sample


@inline
def _scale_and_shift(step: FlatStep, like: Matrix, channel: int) -> Any:
    """The bias and the normalisation as one affine map, for a block of channels."""
    scale = full(like, 1)
    shift = step.bias[channel] if step.bias else full(like, 0)
    if step.mean:
        scale = step.norm_weight[channel] / sqrt(step.variance[channel] + step.eps)
        shift = (shift - step.mean[channel]) * scale + step.norm_bias[channel]
    return scale, shift


@inline
def _times_sigmoid(value: Any, logit: Any) -> Any:
    """``value * sigmoid(logit)``, in a form that cannot overflow."""
    decay = exp(where_above(logit, 0, 0 - logit, logit))  # exp(-|logit|)
    return value * where_above(logit, 0, 1, decay) / (1 + decay)


@inline
def _finish(step: FlatStep, y: Any, buffers: Matrix, row: int, channel: int) -> Any:
    """What follows the normalisation: the rectifier, the gate and the skip connection."""
    if step.slope:
        y = rectify(y, step.slope[0])
    if step.gated != NO_BUFFER:
        y = _times_sigmoid(buffers[step.gated, row, channel], y)
    if step.skip != NO_BUFFER:
        y += buffers[step.skip, row, channel]
    return y


@inline
def _project(step: FlatStep, space: Workspace, rows: int) -> None:
    """Fills ``space.projections`` with the source buffer times the weight."""
    features = starting_at(space.buffer_scalars, step.source * space.buffer_stride)
    row_stride = space.buffers.size
    out = space.projections
    depth = step.in_channels
    multiply(features, row_stride, 1, step.weight, space.no_bias, out, space.panel, rows, depth)


@inline
def _differ(logits: Matrix, seen: Matrix, num_edges: int) -> bool:
    """Whether any logit is not the one seen. NaN and infinity always count as different."""
    distance = full(logits, 0)
    for edge in range(num_edges):
        for channel in range(0, logits.size, WIDTH):
            difference = logits[0, edge, channel] - seen[0, edge, channel]
            distance += where_above(difference, 0, difference, 0 - difference)
    return totals((distance,))[0] != 0


@inline
def _edge_weights(step: FlatStep, space: Workspace, number: int, num_nodes: int) -> Matrix:
    """The softmax of a step's logits. On one pose it is a third of the work, so it is kept."""
    weights = starting_at(space.edge_weights, number)
    seen = starting_at(space.seen_logits, number)
    num_edges = space.ptr[num_nodes]
    if _differ(step.logits, seen, num_edges):
        for node in range(num_nodes):
            softmax(step.logits, weights, space.edge, space.ptr[node], space.ptr[node + 1])
        for edge in range(num_edges):
            for channel in range(0, step.logits.size, WIDTH):
                seen[0, edge, channel] = step.logits[0, edge, channel]
    return weights


def _run(
    task: int,
    thread: int,
    steps: Steps,
    workspaces: Workspaces,
    x: Matrix,
    out: Matrix,
    num_steps: int,
    num_nodes: int,
    num_samples: int,
    num_tasks: int,
) -> None:
    """Takes one task's samples through every step."""
    first_sample = task * num_samples // num_tasks
    samples = (task + 1) * num_samples // num_tasks - first_sample
    space = Workspace(*workspaces[thread])
    buffers = space.buffers
    ptr, neighbour, edge = space.ptr, space.neighbour, space.edge

    for sample in range(samples):
        for node in range(num_nodes):
            row = sample * num_nodes + node
            for channel in range(0, x.size, WIDTH):
                buffers[INPUT_BUFFER, row, channel] = x[first_sample + sample, node, channel]

    for number in range(num_steps):
        step = FlatStep(*steps[number])
        _project(step, space, samples * num_nodes)
        edge_weights = _edge_weights(step, space, number, num_nodes)

        out_channels = step.logits.size
        for channel in range(0, out_channels, WIDTH):
            scale, shift = _scale_and_shift(step, buffers, channel)
            for sample in range(samples):
                first_row = sample * num_nodes
                own = starting_at(space.projections, (0, first_row, channel))
                others = starting_at(space.projections, (0, first_row, out_channels + channel))
                for node in range(num_nodes):
                    y = mix(own, others, edge_weights, ptr, neighbour, edge, node, channel)
                    y = _finish(step, y * scale + shift, buffers, first_row + node, channel)
                    if number < num_steps - 1:
                        buffers[step.target, first_row + node, channel] = y
                    else:
                        out[first_sample + sample, node, channel] = y


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_run, Steps=FLAT_STEP.table, Workspaces=WORKSPACE.table, Matrix=KINDS["Matrix"])


class _Scratch(NamedTuple):
    table: Tensor
    workspaces: list[Workspace]  # they keep the memory alive that the table points to


class PackedSteps:
    """Steps over one graph, packed for the kernel.

    It holds only the addresses of their tensors. The caller must check their types and shapes, and
    keep them alive during each call.
    """

    def __init__(self, steps: Sequence[Step], pattern: AttentionPattern) -> None:
        self._table = FLAT_STEP.pack_table([flatten_step(step) for step in steps])
        self._num_steps = len(steps)
        self._pattern = pattern

        convs = [step.conv for step in steps]
        self._most_channels = max(convs[0].in_channels, *(conv.out_channels for conv in convs))
        self._out_channels = convs[-1].out_channels
        self._work_per_sample = sum(conv.weight.numel() for conv in convs) * pattern.num_targets
        self._samples_per_task = max(1, _ROWS_PER_TASK // pattern.num_targets)
        self._idle_scratch: dict[int, _Scratch] = {}  # by number of threads

    def _new_scratch(self, like: Tensor, threads: int) -> _Scratch:
        rows = self._samples_per_task * self._pattern.num_targets
        workspaces = [
            new_workspace(like, self._pattern, rows, self._most_channels, self._num_steps)
            for _ in range(threads)
        ]
        return _Scratch(WORKSPACE.pack_table(workspaces), workspaces)

    def __call__(self, x: Tensor) -> Tensor:
        """``[B, N, in_channels] -> [B, N, out_channels]``."""
        samples, nodes, _ = x.shape
        # A matrix product's multiply-adds are quick, so eight of them count as one.
        threads = min(samples, thread_count(samples * self._work_per_sample // 8))
        tasks_per_thread = math.ceil(samples / (self._samples_per_task * threads))
        tasks = min(samples, tasks_per_thread * threads)
        out = allocate(x, (samples, nodes, self._out_channels))

        # Taking the scratch out while it is in use keeps concurrent calls apart.
        scratch = self._idle_scratch.pop(threads, None) or self._new_scratch(x, threads)
        tables = (self._table.data_ptr(), scratch.table.data_ptr())
        _kernel()(tasks, threads, *tables, x, out, self._num_steps, nodes, samples, tasks)
        self._idle_scratch = {threads: scratch}
        return out
