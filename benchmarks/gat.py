"""Cases for ``accelerate``: stock PyG models of three attention layers, 128 wide with 4 heads."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from benchmarks.attention import dense_mask
from benchmarks.graphs import GRAPHS, Graphs
from benchmarks.harness import Case, Run, Unavailable
from meshgraph.nn import accelerate

LAYERS = {"GAT": GATConv, "GATv2": GATv2Conv, "Transformer": TransformerConv}
_WIDTH, _HEADS = 128, 4
_EDGE_TENSORS = 6  # of edges x width, which PyG holds at the least
_MOST_DENSE_NODES = 7000


class Net(nn.Module):
    def __init__(self, kind: type) -> None:
        super().__init__()
        self.convs = nn.ModuleList(kind(_WIDTH, _WIDTH // _HEADS, _HEADS) for _ in range(3))

    def forward(self, x: Tensor, graph: Any) -> Tensor:
        for conv in self.convs[:-1]:
            x = conv(x, graph).relu()
        return self.convs[-1](x, graph)


def _dense(net: Net, x: Tensor, mask: Tensor) -> Tensor:
    """``net`` of ``TransformerConv`` layers, on masked dense attention."""
    for number, conv in enumerate(net.convs):
        x = x.relu() if number else x
        qkv = (
            lin(x).view(1, len(x), _HEADS, -1).transpose(1, 2)
            for lin in (conv.lin_query, conv.lin_key, conv.lin_value)
        )
        x = scaled_dot_product_attention(*qkv, mask).transpose(1, 2).reshape(
            x.shape
        ) + conv.lin_skip(x)
    return x


def model_case(
    name: str, graphs: Graphs, layer: str, device: torch.device, compiled: bool = True
) -> Case:
    """With several ``graphs``, each step gets the next as a new tensor, which it must prepare."""
    theirs = Net(LAYERS[layer]).to(device)
    ours = accelerate(theirs, verbose=False)
    ours.load_state_dict(theirs.state_dict(keep_vars=True), assign=True)
    steps = [
        (torch.randn(nodes, _WIDTH, device=device), edges.to(device)) for edges, nodes in graphs
    ]
    (edges, nodes), changing = graphs[0], len(graphs) > 1

    def calls(
        net: Callable[..., Tensor], convert: Callable[[Tensor, int], Any] = lambda e, _: e
    ) -> Run:
        if not changing:
            return functools.partial(net, steps[0][0], convert(steps[0][1], nodes))
        turns = itertools.cycle(steps)

        def run() -> Tensor:
            x, edge_index = next(turns)
            return net(x, convert(edge_index.clone(), len(x)))

        return run

    def pyg(net: Callable[..., Tensor], *convert: Any) -> Run:
        free = (
            psutil.virtual_memory().available
            if device.type == "cpu"
            else torch.cuda.mem_get_info(device)[0]
        )
        if _EDGE_TENSORS * 4 * _WIDTH * (edges.shape[1] + nodes) > free:
            raise Unavailable("not run: its edges x channels tensors would not fit in memory")
        return calls(net, *convert)

    def pyg_compiled() -> Run:
        if not compiled:
            raise Unavailable("not run: compiling was turned off")
        return pyg(torch.compile(theirs, dynamic=changing))

    def pyg_sparse() -> Run:
        if not WITH_TORCH_SPARSE:
            raise Unavailable("torch-sparse is not installed")
        return pyg(theirs, lambda e, n: SparseTensor.from_edge_index(e, sparse_sizes=(n, n)).t())

    def sdpa() -> Run:
        if layer != "Transformer":
            raise Unavailable("it scores by dot products only")
        if nodes > _MOST_DENSE_NODES:
            raise Unavailable("not run: seconds for each call")
        return calls(
            functools.partial(_dense, theirs),
            lambda e, n: torch.where(dense_mask(e, n), 0.0, -torch.inf),
        )

    def flex() -> Run:
        raise Unavailable(
            "it has no backward pass on the CPU"
            if device.type == "cpu"
            else "see the suite attention"
        )

    contenders = {
        "meshgraph": lambda: calls(ours),
        "PyG": lambda: pyg(theirs),
        "PyG compiled": pyg_compiled,
        "torch-sparse": pyg_sparse,
        "SDPA": sdpa,
        "FlexAttention": flex,
    }
    labels = {"layer": layer, "graph": name, "nodes": nodes, "edges": edges.shape[1]}
    # A rectifier that rounding tips the other way changes a few gradients outright.
    return Case(labels, contenders, [*theirs.parameters()], tolerance=2e-2, forward=False)


def model_cases(device: torch.device, quick: bool, compiled: bool = True) -> Iterator[Case]:
    for name, build in itertools.islice(GRAPHS.items(), 2 if quick else None):
        graphs = build()
        for layer in LAYERS:
            yield model_case(name, graphs, layer, device, compiled and not quick)
