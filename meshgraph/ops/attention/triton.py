"""Sparse attention on a GPU, along edge lists: lays out and launches the kernels."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.attention import triton_kernels as kernels
from meshgraph.ops.attention.triton_lanes import Rows, Tile
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.pattern.adjacency import Adjacency
from meshgraph.ops.runtime.gpu.access import view
from meshgraph.ops.runtime.gpu.launch import lanes_for, launch

_PER_THREAD = 16  # of a tile's values
_PER_THREAD_UNALIGNED = 4  # each value then has a load and an address of its own
_PER_LANE = 256  # further heads go to other programs


@functools.cache
def _tiles(score: int, heads: int, channels: int) -> tuple[Tile, Tile]:
    """The tile of most nodes, and that of a hub."""
    width = triton.next_power_of_2(channels)
    per_thread = _PER_THREAD_UNALIGNED if channels % 16 else _PER_THREAD
    group = max(1, min(triton.next_power_of_2(heads), _PER_LANE // width))
    lanes = lanes_for(group * width, per_thread)

    def tile(**layout: int) -> Tile:
        sizes = {"score": score, "heads": heads, "channels": channels, "width": width} | layout
        return Tile(**{name: tl.constexpr(value) for name, value in sizes.items()})

    return tile(lanes=lanes, group=group, hub=False), tile(lanes=lanes * group, group=1, hub=True)


class _Walk(NamedTuple):
    """A launch over one side of a graph."""

    rows: Rows
    hub_tasks: int
    tasks: int
    programs: int
    tile: Tile
    hub_tile: Tile | None

    def run(self, kernel: Any, inputs: kernels.Inputs, outputs: tuple[Any, ...]) -> None:
        launch(
            kernels.run,
            self.programs,
            inputs.query[0],
            self.rows,
            inputs,
            outputs,
            self.hub_tasks,
            kernel,
            self.tile,
            self.hub_tile,
        )


def _walk(adjacency: Adjacency, features: Tensor, score: int) -> _Walk:
    """The launch over the nodes of ``features``."""
    *batch, nodes, heads, channels = features.shape
    samples = batch[0] if batch else 1
    tile, hub_tile = _tiles(score, heads, channels)
    hubs = adjacency.hubs
    hub_tasks = 0 if hubs is None else samples * hubs.shape[0]
    other_tasks = samples * -(-nodes // tile.lanes.value)
    return _Walk(
        rows=Rows(adjacency.ptr, adjacency.neighbour, adjacency.edge, hubs, nodes, samples),
        hub_tasks=hub_tasks,
        tasks=hub_tasks + other_tasks,
        programs=hub_tasks * heads + other_tasks * -(-heads // tile.group.value),
        tile=tile,
        hub_tile=hub_tile if hub_tasks else None,
    )


def _views(inputs: Sequence[Any], factor: float, keep_scale: float) -> kernels.Inputs:
    query, key, value, bias, keep, vectors, features = inputs
    return kernels.Inputs(
        query=view(query, 4),
        key=view(key, 4),
        value=view(value, 4),
        bias=view(bias, 3),
        keep=view(keep, 3),
        vectors=view(vectors, 4),
        features=view(features, 4),
        factor=factor,
        keep_scale=keep_scale,
    )


def forward(
    inputs: Sequence[Any],
    pattern: AttentionPattern,
    factor: float,
    keep_scale: float,
    score: int,
    out: Tensor,
    weights: Tensor | None,
    statistics: Tensor | None,
) -> None:
    """Fills ``out`` and, if given, ``weights`` and ``statistics``.

    Args:
        inputs: The query, key, value, bias, dropout mask, vectors and features.
    """
    results = kernels.Results(view(out, 4), view(weights, 3), view(statistics, 4))
    walk = _walk(pattern.by_target, out, score)
    walk.run(kernels.attend, _views(inputs, factor, keep_scale), results)


def backward(
    inputs: Sequence[Any],
    pattern: AttentionPattern,
    factor: float,
    keep_scale: float,
    score: int,
    shared: bool,
    results: Sequence[Any],
    grads: Sequence[Tensor],
) -> None:
    """Fills ``grads``: those of the query, key, value, bias, vectors and features.

    Args:
        results: The statistics, and the gradients of the output and of the weights.
    """
    query, key, _, bias, _, vectors, features = inputs
    statistics, grad_out, grad_weights = results
    grad_query, grad_key, grad_value, grad_bias, grad_vectors, grad_features = grads
    targets = _walk(pattern.by_target, query, score)
    sources = _walk(pattern.by_source, key, score)
    partial_sums = None
    if vectors is not None:
        allocate = vectors.new_empty if targets.tasks == sources.tasks else vectors.new_zeros
        partial_sums = allocate(max(targets.tasks, sources.tasks), *vectors.shape)
    gradients = kernels.Gradients(
        out=view(grad_out, 4),
        weights=view(grad_weights, 3),
        statistics=view(statistics, 4),
        means=view(statistics.new_empty(query.shape[:-1]), 3),
        query=None if shared else view(grad_query, 4),
        key=view(grad_key, 4) if vectors is None else None,
        value=view(grad_value, 4),
        bias=None if bias is None else view(grad_bias, 3),
        vectors=view(partial_sums, 4),
        features=None if features is None else view(grad_features, 4),
    )
    views = _views(inputs, factor, keep_scale)
    targets.run(kernels.differentiate_targets, views, gradients)
    sources.run(kernels.differentiate_sources, views, gradients)
    if partial_sums is not None:
        torch.sum(partial_sums, 0, out=grad_vectors)
