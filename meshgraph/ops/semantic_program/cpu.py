"""Runs a whole semantic network in one call, a few samples at a time so that they stay in cache.

On one pose, a call from Python for each layer would take ten times as long as the arithmetic.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from numba import types
from torch import Tensor

from meshgraph.ops.linear import cpu as matmul
from meshgraph.ops.linear.cpu import WIDTH, multiply
from meshgraph.ops.normalization.cpu import rectify
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.runtime.cpu.array import Array, full, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, thread_count
from meshgraph.ops.runtime.cpu.record import Record
from meshgraph.ops.runtime.cpu.vector import exp, sqrt, where_above
from meshgraph.ops.runtime.memory import allocate
from meshgraph.ops.semantic.cpu import mix, softmax
from meshgraph.ops.semantic_program import BUFFERS, Step

type Index = Any
type Steps = Any
type Scalars = Any
type Matrix = Any
type Panels = Any

_MATRIX, _SCALARS = matmul.KINDS["Matrix"], matmul.KINDS["Scalars"]
_ROW = Array(torch.float32, 1, (1, WIDTH), clipped=True)
_RECORD = Record([*[_MATRIX] * 2, *[_ROW] * 5, types.float64, _SCALARS, *[types.int64] * 5])
_ROWS_PER_TASK = 192


def _run(
    task: int, thread: int, table: Steps, steps: int, x: Matrix, out: Matrix, no_bias: Matrix,
    states: Matrix, flat_states: Scalars, halves: Matrix, edge_weights: Matrix, panels: Panels,
    ptr: Index, source: Index, edge: Index, nodes: int, samples: int, tasks: int, capacity: int,
) -> None:  # fmt: skip
    first = task * samples // tasks
    count, width, slot = (task + 1) * samples // tasks - first, states.size, thread * BUFFERS
    h, weights = starting_at(halves, thread), starting_at(edge_weights, thread)
    for b in range(count):
        for i in range(nodes):
            for c in range(0, x.size, WIDTH):
                states[slot, b * nodes + i, c] = x[first + b, i, c]
    for number in range(steps):
        step = table[number]
        (
            weight,
            logits,
            bias,
            mean,
            variance,
            gain,
            shift,
            eps,
            slope,
            inputs,
            start,
            end,
            gated,
            skip,
        ) = step
        features = starting_at(flat_states, (slot + start) * capacity * width)
        multiply(
            features,
            width,
            1,
            weight,
            no_bias,
            h,
            starting_at(panels, thread),
            count * nodes,
            inputs,
        )
        for i in range(nodes):
            softmax(logits, weights, edge, ptr[i], ptr[i + 1])
        for c in range(0, logits.size, WIDTH):
            factor, offset = full(h, 1), bias[c] if bias else full(h, 0)
            if mean:
                factor = gain[c] / sqrt(variance[c] + eps)
                offset = (offset - mean[c]) * factor + shift[c]
            for b in range(count):
                own, others = (
                    starting_at(h, (0, b * nodes, c)),
                    starting_at(h, (0, b * nodes, logits.size + c)),
                )
                for i in range(nodes):
                    y, row = (
                        mix(own, others, weights, ptr, source, edge, i, c) * factor + offset,
                        b * nodes + i,
                    )
                    if slope:
                        y = rectify(y, slope[0])
                    if gated >= 0:
                        small = exp(where_above(y, 0, 0 - y, y))
                        y = states[slot + gated, row, c] * where_above(y, 0, 1, small) / (1 + small)
                    if skip >= 0:
                        y += states[slot + skip, row, c]
                    if number < steps - 1:
                        states[slot + end, row, c] = y
                    else:
                        out[first + b, i, c] = y


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_run, Steps=_RECORD.table, **matmul.KINDS)


class Program:
    """Steps over one graph. It reads the tensors' memory at each call, so it follows updates."""

    def __init__(self, steps: Sequence[Step], pattern: AttentionPattern) -> None:
        self._steps, self._pattern = steps, pattern  # these keep the memory alive
        self._table = _RECORD.pack_table(steps)
        self._header = (self._table.data_ptr(), len(steps))
        widest = max(steps[0].inputs, *(step.logits.shape[1] for step in steps))
        # The extra spreads rows over the cache's sets.
        self._width = -(-widest // WIDTH) * WIDTH + 16
        self._work = sum(step.weight.numel() for step in steps) * pattern.num_targets
        self._outputs = steps[-1].logits.shape[1]
        self._spare: dict[tuple[int, int], tuple[Tensor, ...]] = {}

    def _scratch(self, x: Tensor, threads: int, capacity: int) -> tuple[Tensor, ...]:
        states = x.new_zeros(threads * BUFFERS, capacity, self._width)
        halves = x.new_zeros(threads, capacity, 2 * self._width)
        weights = x.new_zeros(threads, self._pattern.num_edges, self._width)
        return states, states, halves, weights, matmul.allocate_panels(x, threads)

    def __call__(self, x: Tensor) -> Tensor:
        """``[B, N, in] -> [B, N, out]``."""
        samples, nodes, _ = x.shape
        rows, threads = (
            self._pattern.by_target,
            min(samples, thread_count(samples * self._work // 8)),
        )
        per_task = max(1, _ROWS_PER_TASK // nodes)
        tasks = min(samples, -(-samples // (per_task * threads)) * threads)
        out, key = allocate(x, (samples, nodes, self._outputs)), (threads, per_task * nodes)
        # Taking the scratch out while it is in use keeps concurrent calls apart.
        scratch = self._spare.pop(key, None) or self._scratch(x, *key)
        _kernel()(
            tasks, threads, *self._header, x, out, None, *scratch,
            rows.ptr, rows.neighbour, rows.edge, nodes, samples, tasks, key[1],
        )  # fmt: skip
        self._spare = {key: scratch}
        return out
