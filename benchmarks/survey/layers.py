"""Layers, and the functions that convert models."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GAT

from benchmarks.harness import Entry
from meshgraph import nn as layers
from meshgraph.graphs import Body, Skeleton
from meshgraph.models import SemGCN


def _products(module: nn.Module, rows: int) -> Callable[[], Any]:
    """The module's weight matrices on that many rows, by PyTorch."""
    named = module.named_parameters()
    weights = [p.flatten(1) for name, p in named if name.endswith("weight") and p.dim() > 1]
    weights = [w if w.shape[0] > 8 else w.T for w in weights]
    inputs = [torch.randn(rows, w.shape[0]) for w in weights]
    return lambda: [x @ w for x, w in zip(inputs, weights, strict=True)]


def _svds(convs: nn.Sequential) -> list[Tensor]:
    unfolded = (conv.weight.movedim(mode, 0).flatten(1) for conv in convs for mode in (0, 1))
    return [torch.linalg.svd(matrix.double(), False)[0] for matrix in unfolded]


def entries(scale: int) -> Iterator[Entry]:
    graph, bones = Body.default().coarsen(1200 * scale).attention_graph(), Skeleton.named("h36m16")
    x, poses = torch.randn(2, graph.num_nodes, 192), torch.randn(100 * scale, 16, 128)
    maps = [torch.randn(2, side, side, 192).movedim(-1, 1) for side in (28, 14, 7)]
    nodes, count = f"2 x {graph.num_nodes:,} nodes", f"{len(poses):,} poses"
    for layer, size, args in (
        (layers.BodySparseAttention(192, 6), nodes, (x, graph.edge_index)),
        (layers.DeformableMeshAttention(192, 6, 3), nodes, (x, torch.rand(*x.shape[:2], 2), maps)),
        (layers.SemanticGraphConv(128, 128, bones.edge_index), count, (poses,)),
        (layers.SemanticGraphAttention(128, bones.edge_index), count, (poses,)),
        (SemGCN(bones).eval(), count, (poses[..., :2],)),
    ):
        floor = _products(layer, args[0].shape[:2].numel())
        yield type(layer).__name__, size, partial(layer, *args), "its products", floor

    conv, image = nn.Conv2d(128, 128, 3, padding=1), torch.randn(scale, 128, 40, 30)
    augmented, size = layers.AttentionAugmentedConv2d(128, 128, downsample=2), f"{scale} x 40 x 30"
    for layer in (layers.factorize(conv, 1 / 3), augmented):
        yield type(layer).__name__, size, partial(layer, image), "Conv2d", partial(conv, image)

    convs = nn.Sequential(*(nn.Conv2d(96, 96, 3) for _ in range(scale)))
    call = partial(layers.factorize, convs, 0.3)
    yield "factorize", f"{scale} x 96 channels", call, "two SVDs a layer", partial(_svds, convs)
    gat = GAT(64, 64, 3 * scale)
    call = partial(layers.accelerate, gat, False)
    yield "accelerate", f"{3 * scale} layers", call, "deepcopy", partial(copy.deepcopy, gat)
