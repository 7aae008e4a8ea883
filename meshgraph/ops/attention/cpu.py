"""Sparse attention on the CPU: compiles and launches the kernels.

A task is a tile of consecutive nodes in one sample. Heads are taken in groups that fill about half
of the registers, so a node's query or running sum stays there while its neighbours stream past.
A node takes all its groups before the next one starts, so that memory is read in whole rows.
"""

import functools
import math
from collections.abc import Callable

import torch
from numba import types
from torch import Tensor

from meshgraph.ops.attention.cpu_backward import differentiate_sources, differentiate_targets
from meshgraph.ops.attention.cpu_forward import EXP_RUN, attend_tile
from meshgraph.ops.attention.records import BackwardInputs, Gradients, Inputs, Results
from meshgraph.ops.attention.scores import DOT, GAT, KEY_VECTOR
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.pattern.adjacency import Adjacency
from meshgraph.ops.runtime.cpu.array import Array
from meshgraph.ops.runtime.cpu.kernel import Kernel, thread_count
from meshgraph.ops.runtime.cpu.vector import REGISTER_BITS, REGISTER_COUNT
from meshgraph.ops.runtime.memory import accumulator_dtype

# Up to this size of one input, all eight tensors of a training step stay in the cache.
_CACHED_BYTES = 2 << 20
# How much of one input is being prefetched at any time.
_PREFETCHED_BYTES = 12 << 10
_MIN_EDGES_AHEAD = 8
_MAX_EDGES_AHEAD = 128
_LOWEST = {dtype: torch.finfo(dtype).min for dtype in (torch.float32, torch.float64)}


@functools.cache
def _head_group(dtype: torch.dtype, heads: int, channels: int, kind: int) -> int:
    """The most heads that divide ``heads`` and fit in half of the registers.

    GAT and GATv2 keep more values in registers, so their heads get only a quarter.
    """
    lanes = REGISTER_BITS // 8 // accumulator_dtype(dtype).itemsize
    registers = REGISTER_COUNT // 2 if kind == DOT else REGISTER_COUNT // 4
    registers_per_head = math.ceil(channels / lanes)
    max_group = min(lanes, registers // registers_per_head)
    return max((group for group in range(1, max_group + 1) if heads % group == 0), default=1)


@functools.cache
def _kernel(
    function: Callable[..., None], dtype: torch.dtype, group: int, channels: int, kind: int
) -> Kernel:
    accumulator = accumulator_dtype(dtype)
    return Kernel(
        function,
        Nodes=Array(dtype, 4, (group, channels)),
        Vectors=Array(accumulator, 4, (group, channels)),
        Edges=Array(accumulator, 3, (1, group)),
        Mask=Array(torch.bool, 3, (1, group), mask_dtype=accumulator),
        Kind=types.IntegerLiteral(kind),
    )


def _prefetch_distance(key: Tensor) -> int:
    """How many edges ahead to prefetch, or 0 for no prefetching.

    Prefetching halves the time for inputs in main memory, but slows down those in the cache.
    """
    if key.nbytes <= _CACHED_BYTES:
        return 0
    row_bytes = key.shape[-2] * key.shape[-1] * key.itemsize
    return min(max(_PREFETCHED_BYTES // row_bytes, _MIN_EDGES_AHEAD), _MAX_EDGES_AHEAD)


class _Launcher:
    """Runs the kernels of one call."""

    def __init__(self, inputs: Inputs | BackwardInputs, pattern: AttentionPattern) -> None:
        *batch, _, heads, channels = inputs.query.shape
        self.inputs = inputs
        self.samples = batch[0] if batch else 1
        self.heads = heads
        self.channels = channels
        self.threads = thread_count(2 * self.samples * pattern.size * heads * channels)
        self.prefetch_distance = _prefetch_distance(inputs.key)

    def tasks(self, rows: Adjacency) -> int:
        return self.samples * rows.num_tiles

    def run(self, function: Callable[..., None], rows: Adjacency, *arguments: object) -> None:
        """Runs ``function`` on each tile of ``rows``.

        Args:
            arguments: Its parameters between ``thread`` and ``ptr``. All kernels share the rest.
        """
        inputs = self.inputs
        dtype = inputs.query.dtype
        group = _head_group(dtype, self.heads, self.channels, inputs.kind)
        kernel = _kernel(function, dtype, group, self.channels, inputs.kind)
        kernel(
            self.tasks(rows),
            self.threads,
            *arguments,
            rows.ptr,
            rows.neighbour,
            rows.edge,
            rows.tiles,
            rows.num_tiles,
            self.prefetch_distance,
            self.heads,
            inputs.factor,
            inputs.keep_scale,
            inputs.kind,
        )


def forward(inputs: Inputs, pattern: AttentionPattern, results: Results) -> None:
    """Fills the output and, unless they are empty, the weights."""
    launcher = _Launcher(inputs, pattern)
    rows = pattern.by_target
    weights = results.weights
    # Scratch space for each thread.
    scores = weights.new_empty(size=(launcher.threads, rows.largest_tile + EXP_RUN, launcher.heads))
    launcher.run(
        attend_tile,
        rows,
        inputs.query,
        inputs.key,
        inputs.value,
        inputs.bias,
        inputs.keep,
        inputs.vectors,
        inputs.edge_features,
        results.out,
        weights if weights.numel() else None,
        scores,
        _LOWEST[scores.dtype],
    )


def backward(inputs: BackwardInputs, pattern: AttentionPattern, grads: Gradients) -> None:
    """Fills ``grads`` over targets and then over sources, so that no two tasks add to one row."""
    launcher = _Launcher(inputs, pattern)
    _backward_over_targets(launcher, pattern.by_target, inputs, grads)
    _backward_over_sources(launcher, pattern.by_source, inputs, grads)


def _vector_parts(launcher: _Launcher, rows: Adjacency, grads: Gradients) -> Tensor:
    """A row for each task to add its part of a learned vector's gradient to."""
    return grads.vectors.new_zeros(launcher.tasks(rows), launcher.heads, launcher.channels)


def _backward_over_targets(
    launcher: _Launcher, rows: Adjacency, inputs: BackwardInputs, grads: Gradients
) -> None:
    weights = inputs.saved
    grad_query = grads.value if inputs.query_is_value else grads.query
    grad_scores = grads.bias
    vector_parts = None if inputs.kind == DOT else _vector_parts(launcher, rows, grads)
    launcher.run(
        differentiate_targets,
        rows,
        inputs.query,
        inputs.key,
        inputs.value,
        inputs.bias,
        inputs.keep,
        inputs.vectors,
        inputs.edge_features,
        weights,
        inputs.grad_out,
        inputs.grad_weights,
        grad_query,
        grad_scores,
        grads.edge_features,
        vector_parts,
    )
    if vector_parts is not None:
        torch.sum(vector_parts, 0, out=grads.vectors[0])  # GAT's query vector, or GATv2's only one


def _backward_over_sources(
    launcher: _Launcher, rows: Adjacency, inputs: BackwardInputs, grads: Gradients
) -> None:
    weights = inputs.saved
    grad_scores = grads.bias
    vector_parts = _vector_parts(launcher, rows, grads) if inputs.kind == GAT else None
    launcher.run(
        differentiate_sources,
        rows,
        inputs.query,
        inputs.key,
        inputs.keep,
        inputs.vectors,
        inputs.edge_features,
        weights,
        inputs.grad_out,
        grad_scores,
        grads.key,
        grads.value,
        vector_parts,
        inputs.query_is_value,
    )
    if vector_parts is not None:
        torch.sum(vector_parts, 0, out=grads.vectors[KEY_VECTOR])
