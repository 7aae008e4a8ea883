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
from meshgraph.ops.runtime.gpu.access import view
from meshgraph.ops.runtime.gpu.launch import lanes_for, launch

_ALIGNED_CHANNELS = 16  # Triton loads whole vectors where strides are multiples of this
_VALUES_PER_THREAD = 16
_UNALIGNED_VALUES_PER_THREAD = 4  # each value then has a load and an address of its own
_VALUES_PER_LANE = 256  # further heads go to other programs


@functools.cache
def _tiles(kind: int, heads: int, channels: int) -> tuple[Tile, Tile]:
    """The tile of most nodes, and that of a hub."""
    width = triton.next_power_of_2(channels)
    aligned = channels % _ALIGNED_CHANNELS == 0
    per_thread = _VALUES_PER_THREAD if aligned else _UNALIGNED_VALUES_PER_THREAD
    group = max(1, min(triton.next_power_of_2(heads), _VALUES_PER_LANE // width))
    lanes = lanes_for(group * width, per_thread)

    def tile(lanes: int, group: int, hub: bool) -> Tile:
        return Tile(*map(tl.constexpr, (kind, heads, channels, width, lanes, group, hub)))

    return tile(lanes, group, hub=False), tile(lanes * group, group=1, hub=True)


class _Walk(NamedTuple):
    """A launch over one side of a graph."""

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
            self.rows.ptr,  # names the device
            self.rows,
            inputs,
            outputs,
            self.hub_tasks,
            kernel,
            self.tile,
            self.hub_tile,
        )


def _walk(adjacency: Adjacency, features: Tensor, kind: int) -> _Walk:
    """The launch over the nodes of ``features``."""
    *batch, nodes, heads, channels = features.shape
    samples = batch[0] if batch else 1
    tile, hub_tile = _tiles(kind, heads, channels)
    hubs = adjacency.hubs
    hub_tasks = 0 if hubs is None else samples * hubs.shape[0]
    other_tasks = samples * math.ceil(nodes / tile.lanes.value)
    head_groups = math.ceil(heads / tile.group.value)
    return _Walk(
        rows=Rows(adjacency.ptr, adjacency.neighbour, adjacency.edge, hubs, nodes, samples),
        hub_tasks=hub_tasks,
        tasks=hub_tasks + other_tasks,
        programs=hub_tasks * heads + other_tasks * head_groups,
        tile=tile,
        hub_tile=hub_tile if hub_tasks else None,
    )


def _input_views(inputs: Inputs | BackwardInputs) -> InputViews:
    return InputViews(
        query=view(inputs.query, 4),
        key=view(inputs.key, 4),
        value=view(inputs.value, 4),
        bias=view(inputs.bias, 3),
        keep=view(inputs.keep, 3),
        vectors=view(inputs.vectors, 4),
        edge_features=view(inputs.edge_features, 4),
        factor=inputs.factor,
        keep_scale=inputs.keep_scale,
    )


def forward(inputs: Inputs, pattern: AttentionPattern, results: Results) -> None:
    """Fills the output and, unless they are empty, the weights and the statistics."""
    result_views = ResultViews(
        out=view(results.out, 4),
        weights=view(results.weights, 3) if results.weights.numel() else None,
        statistics=view(results.statistics, 4) if inputs.for_backward else None,
    )
    targets = _walk(pattern.by_target, inputs.query, inputs.kind)
    targets.run(attend, _input_views(inputs), result_views)


def _vector_parts(vectors: Tensor, targets: _Walk, sources: _Walk) -> Tensor:
    """A row for each task to write its part of the learned vectors' gradient to."""
    shape = (max(targets.tasks, sources.tasks), *vectors.shape)
    every_row_is_written = targets.tasks == sources.tasks
    return vectors.new_empty(shape) if every_row_is_written else vectors.new_zeros(shape)


def backward(inputs: BackwardInputs, pattern: AttentionPattern, grads: Gradients) -> None:
    """Fills ``grads``."""
    targets = _walk(pattern.by_target, inputs.query, inputs.kind)
    sources = _walk(pattern.by_source, inputs.key, inputs.kind)
    statistics = inputs.saved
    means = statistics.new_empty(inputs.query.shape[:-1])
    vector_parts = None
    if inputs.vectors is not None:
        vector_parts = _vector_parts(inputs.vectors, targets, sources)

    input_views = _input_views(inputs)
    gradient_views = GradientViews(
        out=view(inputs.grad_out, 4),
        weights=view(inputs.grad_weights, 3),
        statistics=view(statistics, 4),
        means=view(means, 3),
        query=None if inputs.query_is_value else view(grads.query, 4),
        key=view(grads.key, 4) if inputs.kind == DOT else None,
        value=view(grads.value, 4),
        bias=None if inputs.bias is None else view(grads.bias, 3),
        vectors=view(vector_parts, 4),
        edge_features=None if inputs.edge_features is None else view(grads.edge_features, 4),
    )
    targets.run(differentiate_targets, input_views, gradient_views)
    sources.run(differentiate_sources, input_views, gradient_views)
    if vector_parts is not None:
        torch.sum(vector_parts, 0, out=grads.vectors)
