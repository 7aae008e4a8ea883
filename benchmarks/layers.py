"""Cases for layers and models."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.nn import TransformerConv

from benchmarks.attention import body_graph
from benchmarks.dense_sgat import FORMS, DenseSGATNet
from benchmarks.harness import Case, Run, compiled
from meshgraph.models import SGATNet
from meshgraph.nn import SparseTransformerConv


def _with_compiled(name: str, module: torch.nn.Module, *args: Tensor | None) -> dict:
    return {
        name: lambda: functools.partial(module, *args),
        f"{name} compiled": lambda: functools.partial(compiled(module), *args),
    }


def _transformer_case(
    vertices: int, width: int, heads: int, edge_dim: int | None, device: torch.device
) -> Case:
    graph = body_graph(vertices)
    ours, theirs = (
        kind(width, width // heads, heads, edge_dim=edge_dim).to(device)
        for kind in (SparseTransformerConv, TransformerConv)
    )
    for name, child in ours.named_children():
        setattr(theirs, name, child)
    x = torch.randn(graph.num_nodes, width, device=device, requires_grad=True)
    edge_attr = torch.randn(graph.num_edges, edge_dim, device=device) if edge_dim else None
    args = (x, graph.edge_index.to(device), edge_attr)
    return Case(
        {"nodes": graph.num_nodes, "width": width, "heads": heads, "edge features": edge_dim or 0},
        {
            "meshgraph": lambda: functools.partial(ours, *args),
            **_with_compiled("PyG", theirs, *args),
        },
        (*ours.parameters(), x),
    )


def transformer_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    sizes = [(431, 64, 4, None), (6890, 256, 8, None), (6890, 256, 8, 4), (13718, 64, 4, None)]
    for size in sizes[:1] if quick else sizes:
        yield _transformer_case(*size, device)


def _sgat_case(batch: int, training: bool, device: torch.device) -> Case:
    net = SGATNet("h36m16").to(device).train(training)
    x, wanted = torch.randn(batch, 16, 2, device=device), torch.randn(batch, 16, 3, device=device)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)

    def step(run: Run) -> None:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(run(), wanted).backward()
        optimizer.step()

    contenders = {"meshgraph": lambda: functools.partial(net, x)}
    for form in FORMS:
        contenders |= _with_compiled(f"dense {form}", DenseSGATNet(net, form), x)
    labels = {"task": "training step" if training else "inference", "batch": batch}
    # A rectifier that rounding tips the other way changes a few gradients outright.
    return (
        Case(labels, contenders, [*net.parameters()], step=step, tolerance=2e-2)
        if training
        else Case(labels, contenders)
    )


def sgat_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    tasks = [(1, False), (64, True), (1024, True)]
    for batch, training in tasks[:1] if quick else tasks:
        yield _sgat_case(batch, training, device)
