"""Layers, and the functions that convert models."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GAT

from benchmarks.survey.entry import Entry
from meshgraph import nn as layers
from meshgraph.graphs import Body, Skeleton
from meshgraph.models import SemGCN


def _matmul_baseline(module: nn.Module, rows: int) -> Callable[[], Any]:
    """A call that multiplies ``rows`` rows by each of the module's weight matrices, in PyTorch."""
    pairs = []
    for name, parameter in module.named_parameters():
        if name.endswith("weight") and parameter.dim() > 1:
            weight = parameter.flatten(1)
            if len(weight) <= 8:  # a thin matrix is taken with its long side as the input
                weight = weight.T
            pairs.append((torch.randn(rows, len(weight)), weight))
    return lambda: [x @ weight for x, weight in pairs]


def _layer_entry(layer: nn.Module, size: str, x: Tensor, *others: Any) -> Entry:
    return Entry(
        name=type(layer).__name__,
        size=size,
        call=partial(layer, x, *others),
        baseline_name="its products",
        baseline=_matmul_baseline(layer, rows=x.shape[:2].numel()),
    )


def _mesh_layers(scale: int) -> Iterator[Entry]:
    graph = Body.default().coarsen(1200 * scale).attention_graph()
    size = f"2 x {graph.num_nodes:,} nodes"
    x = torch.randn(2, graph.num_nodes, 192)
    yield _layer_entry(layers.BodySparseAttention(192, heads=6), size, x, graph.edge_index)

    points = torch.rand(2, graph.num_nodes, 2)
    maps = [torch.randn(2, side, side, 192).movedim(-1, 1) for side in (28, 14, 7)]
    sampler = layers.DeformableMeshAttention(192, heads=6, levels=3)
    yield _layer_entry(sampler, size, x, points, maps)


def _skeleton_layers(scale: int) -> Iterator[Entry]:
    skeleton = Skeleton.named("h36m16")
    poses = torch.randn(100 * scale, 16, 128)
    size = f"{len(poses):,} poses"
    yield _layer_entry(layers.SemanticGraphConv(128, 128, skeleton.edge_index), size, poses)
    yield _layer_entry(layers.SemanticGraphAttention(128, skeleton.edge_index), size, poses)
    yield _layer_entry(SemGCN(skeleton).eval(), size, poses[..., :2])


def _image_layers(scale: int) -> Iterator[Entry]:
    conv = nn.Conv2d(128, 128, 3, padding=1)
    images = torch.randn(scale, 128, 40, 30)
    factorized = layers.factorize(conv, 1 / 3)
    augmented = layers.AttentionAugmentedConv2d(128, 128, downsample=2)
    for layer in (factorized, augmented):
        yield Entry(
            name=type(layer).__name__,
            size=f"{scale} x 40 x 30",
            call=partial(layer, images),
            baseline_name="Conv2d",
            baseline=partial(conv, images),
        )


def _two_svds_each(convs: nn.Sequential) -> None:
    for conv in convs:
        for mode in (0, 1):
            unfolded = conv.weight.movedim(mode, 0).flatten(1)
            torch.linalg.svd(unfolded.double(), full_matrices=False)


def _conversions(scale: int) -> Iterator[Entry]:
    convs = nn.Sequential(*(nn.Conv2d(96, 96, 3) for _ in range(scale)))
    yield Entry(
        name="factorize",
        size=f"{scale} x 96 channels",
        call=partial(layers.factorize, convs, 0.3),
        baseline_name="two SVDs a layer",
        baseline=partial(_two_svds_each, convs),
    )
    gat = GAT(64, 64, num_layers=3 * scale)
    yield Entry(
        name="accelerate",
        size=f"{3 * scale} layers",
        call=partial(layers.accelerate, gat, verbose=False),
        baseline_name="deepcopy",
        baseline=partial(copy.deepcopy, gat),
    )


def entries(scale: int) -> Iterator[Entry]:
    for group in (_mesh_layers, _skeleton_layers, _image_layers, _conversions):
        yield from group(scale)
