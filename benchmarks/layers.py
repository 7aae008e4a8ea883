"""Cases for layers and models."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import TransformerConv

from benchmarks.attention import body_graph
from benchmarks.dense_sgat import FORMS, DenseSGATNet
from benchmarks.harness import Case, Run, compiled
from meshgraph.models import SGATNet
from meshgraph.nn import SparseTransformerConv, accelerate


class _TransformerSize(NamedTuple):
    vertices: int
    width: int
    heads: int
    edge_dim: int | None = None


def _eager_and_compiled(
    name: str, module: torch.nn.Module, *args: Tensor | None
) -> dict[str, Callable[[], Run]]:
    return {
        name: lambda: functools.partial(module, *args),
        f"{name} compiled": lambda: functools.partial(compiled(module), *args),
    }


def _transformer_case(size: _TransformerSize, device: torch.device) -> Case:
    vertices, width, heads, edge_dim = size
    graph = body_graph(vertices)
    fused = SparseTransformerConv(width, width // heads, heads, edge_dim=edge_dim).to(device)
    stock = TransformerConv(width, width // heads, heads, edge_dim=edge_dim).to(device)
    for name, child in fused.named_children():  # so that the two share their weights
        setattr(stock, name, child)

    x = torch.randn(graph.num_nodes, width, device=device, requires_grad=True)
    edge_attr = torch.randn(graph.num_edges, edge_dim, device=device) if edge_dim else None
    args = (x, graph.edge_index.to(device), edge_attr)

    labels = {
        "nodes": graph.num_nodes,
        "width": width,
        "heads": heads,
        "edge features": edge_dim or 0,
    }
    contenders = {"meshgraph": lambda: functools.partial(fused, *args)}
    contenders |= _eager_and_compiled("PyG", stock, *args)
    return Case(labels, contenders, leaves=(*fused.parameters(), x))


def transformer_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    sizes = [
        _TransformerSize(vertices=431, width=64, heads=4),
        _TransformerSize(vertices=6890, width=256, heads=8),
        _TransformerSize(vertices=6890, width=256, heads=8, edge_dim=4),
        _TransformerSize(vertices=13718, width=64, heads=4),
    ]
    for size in sizes[:1] if quick else sizes:
        yield _transformer_case(size, device)


def _sgat_case(batch: int, device: torch.device, training: bool) -> Case:
    net = accelerate(SGATNet("h36m16"), verbose=False).to(device).train(training)
    joints_2d = torch.randn(batch, 16, 2, device=device)
    joints_3d = torch.randn(batch, 16, 3, device=device)

    contenders = {"meshgraph": lambda: functools.partial(net, joints_2d)}
    for form in FORMS:
        contenders |= _eager_and_compiled(f"dense {form}", DenseSGATNet(net, form), joints_2d)
    if not training:
        return Case({"task": "inference", "batch": batch}, contenders)

    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)

    def step(run: Run) -> None:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(run(), joints_3d).backward()
        optimizer.step()

    return Case(
        {"task": "training step", "batch": batch},
        contenders,
        leaves=list(net.parameters()),
        step=step,
        tolerance=2e-2,  # rounding can flip a PReLU's sign, which changes a few gradients
    )


def sgat_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    yield _sgat_case(1, device, training=False)
    if not quick:
        yield _sgat_case(64, device, training=True)
        yield _sgat_case(1024, device, training=True)
