"""Sparse attention on a GPU, along edge lists: lays out and launches the kernels."""

import functools
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.attention.records import BackwardInputs, Gradients, Inputs, Results
from meshgraph.ops.attention.scores import DOT
from meshgraph.ops.attention.triton_backward import differentiate_sources, differentiate_targets
from meshgraph.ops.attention.triton_forward import attend
from meshgraph.ops.attention.triton_lanes import Rows, Tile, run_pass
from meshgraph.ops.attention.triton_records import GradientViews, InputViews, ResultViews
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.pattern.adjacency import Adjacency
from meshgraph.ops.runtime.gpu.access import with_strides
from meshgraph.ops.runtime.gpu.launch import lanes_for, launch

_ALIGNED_CHANNELS = 16  # Triton loads whole vectors where strides are multiples of this
_VALUES_PER_THREAD = 16
_UNALIGNED_VALUES_PER_THREAD = 4  # each value then has a load and an address of its own
_VALUES_PER_LANE = 256  # further heads go to other programs


@functools.cache
def _tiles(kind: int, heads: int, channels: int) -> tuple[Tile, Tile]:
    """The tile for ordinary nodes, and the tile for a hub (a node of high degree)."""
    width = triton.next_power_of_2(channels)
    aligned = channels % _ALIGNED_CHANNELS == 0
    per_thread = _VALUES_PER_THREAD if aligned else _UNALIGNED_VALUES_PER_THREAD
    group = max(1, min(triton.next_power_of_2(heads), _VALUES_PER_LANE // width))
    lanes = lanes_for(group * width, per_thread)

    def tile(lanes: int, group: int, hub: bool) -> Tile:
        return Tile(*map(tl.constexpr, (kind, heads, channels, width, lanes, group, hub)))

    return tile(lanes, group, hub=False), tile(lanes * group, group=1, hub=True)


class _Launch(NamedTuple):
    """A kernel launch over a graph's targets, or over its sources."""

    rows: Rows
    hub_tasks: int
    tasks: int
    programs: int
    tile: Tile
    hub_tile: Tile | None

    def run(
        self, kernel: triton.JITFunction, inputs: InputViews, outputs: ResultViews | GradientViews
    ) -> None:
        launch(
            run_pass,
            self.programs,
            self.rows.ptr,  # selects the device to launch on
            self.rows,
            inputs,
            outputs,
            self.hub_tasks,
            kernel,
            self.tile,
            self.hub_tile,
        )


def _plan_launch(adjacency: Adjacency, features: Tensor, kind: int) -> _Launch:
    """The launch over the nodes of ``features``."""
    *batch, num_nodes, heads, channels = features.shape
    samples = batch[0] if batch else 1
    tile, hub_tile = _tiles(kind, heads, channels)
    hubs = adjacency.hubs
    hub_tasks = 0 if hubs is None else samples * hubs.shape[0]
    other_tasks = samples * math.ceil(num_nodes / tile.lanes.value)
    head_groups = math.ceil(heads / tile.group.value)
    return _Launch(
        rows=Rows(adjacency.ptr, adjacency.neighbour, adjacency.edge, hubs, num_nodes, samples),
        hub_tasks=hub_tasks,
        tasks=hub_tasks + other_tasks,
        programs=hub_tasks * heads + other_tasks * head_groups,
        tile=tile,
        hub_tile=hub_tile if hub_tasks else None,
    )


def _input_views(inputs: Inputs | BackwardInputs) -> InputViews:
    return InputViews(
        query=with_strides(inputs.query, rank=4),
        key=with_strides(inputs.key, rank=4),
        value=with_strides(inputs.value, rank=4),
        bias=with_strides(inputs.bias, rank=3),
        keep=with_strides(inputs.keep, rank=3),
        vectors=with_strides(inputs.vectors, rank=4),
        edge_features=with_strides(inputs.edge_features, rank=4),
        factor=inputs.factor,
        keep_scale=inputs.keep_scale,
    )


def forward(inputs: Inputs, pattern: AttentionPattern, results: Results) -> None:
    """Fills the output and, unless they are empty, the weights and the statistics."""
    result_views = ResultViews(
        out=with_strides(results.out, rank=4),
        weights=with_strides(results.weights, rank=3) if results.weights.numel() else None,
        statistics=with_strides(results.statistics, rank=4) if inputs.for_backward else None,
    )
    targets = _plan_launch(pattern.by_target, inputs.query, inputs.kind)
    targets.run(attend, _input_views(inputs), result_views)


def _vector_parts(vectors: Tensor, targets: _Launch, sources: _Launch) -> Tensor:
    """A row for each task to write its part of the learned vectors' gradient to."""
    shape = (max(targets.tasks, sources.tasks), *vectors.shape)
    every_row_is_written = targets.tasks == sources.tasks
    return vectors.new_empty(shape) if every_row_is_written else vectors.new_zeros(shape)


def backward(inputs: BackwardInputs, pattern: AttentionPattern, grads: Gradients) -> None:
    """Fills ``grads``."""
    targets = _plan_launch(pattern.by_target, inputs.query, inputs.kind)
    sources = _plan_launch(pattern.by_source, inputs.key, inputs.kind)
    statistics = inputs.saved
    # For each target, the weighted mean of its weights' gradients: FlashAttention's delta.
    means = statistics.new_empty(inputs.query.shape[:-1])
    vector_parts = None
    if inputs.vectors is not None:
        vector_parts = _vector_parts(inputs.vectors, targets, sources)

    input_views = _input_views(inputs)
    gradient_views = GradientViews(
        out=with_strides(inputs.grad_out, rank=4),
        weights=with_strides(inputs.grad_weights, rank=3),
        statistics=with_strides(statistics, rank=4),
        means=with_strides(means, rank=3),
        query=None if inputs.query_is_value else with_strides(grads.query, rank=4),
        key=with_strides(grads.key, rank=4) if inputs.kind == DOT else None,
        value=with_strides(grads.value, rank=4),
        bias=None if inputs.bias is None else with_strides(grads.bias, rank=3),
        vectors=with_strides(vector_parts, rank=4),
        edge_features=None
        if inputs.edge_features is None
        else with_strides(grads.edge_features, rank=4),
    )
    targets.run(differentiate_targets, input_views, gradient_views)
    sources.run(differentiate_sources, input_views, gradient_views)
    if vector_parts is not None:
        torch.sum(vector_parts, 0, out=grads.vectors)
