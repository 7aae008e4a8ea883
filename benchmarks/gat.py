"""Cases for ``accelerate``: stock PyG models of three attention layers, 128 wide with 4 heads."""

import copy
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
from torch_geometric.utils import add_self_loops, remove_self_loops

from benchmarks.attention import additive_mask
from benchmarks.graphs import GRAPHS, Graphs
from benchmarks.harness import Case, Run, Unavailable, compiled
from meshgraph.nn import accelerate
from meshgraph.ops import AttentionPattern

LAYERS = {"GAT": GATConv, "GATv2": GATv2Conv, "Transformer": TransformerConv}
_WIDTH = 128
_HEADS = 4
_EDGE_TENSORS = 6  # PyG holds at least this many tensors of size edges x width
_MAX_DENSE_NODES = 7000
_GPU_GRAPHS = ("body, 13,718", "64 new molecules a step", "32 bodies", "power law", "torus")


class Net(nn.Module):
    def __init__(self, conv_class: type) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv_class(_WIDTH, _WIDTH // _HEADS, _HEADS) for _ in range(3))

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
        attended = scaled_dot_product_attention(*qkv, attn_mask=mask)
        x = attended.transpose(1, 2).reshape(x.shape) + conv.lin_skip(x)
    return x


def _as_given(edge_index: Tensor, num_nodes: int) -> Tensor:
    return edge_index


def _with_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    return add_self_loops(remove_self_loops(edge_index)[0], num_nodes=num_nodes)[0]


def _without_add_self_loops(net: Net) -> Net:
    """A copy that shares the parameters, for a graph that has its self-loops already.

    PyG's guide to compiling asks for this, and it spares the eager layers their masking too.
    """
    clone = copy.deepcopy(net, memo={id(p): p for p in net.parameters()})
    for conv in clone.convs:
        conv.add_self_loops = False
    return clone


def _available_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return psutil.virtual_memory().available
    return torch.cuda.get_device_properties(device).total_memory


def model_case(
    name: str, graphs: Graphs, layer: str, device: torch.device, compile_peer: bool = True
) -> Case:
    """With several ``graphs``, each step gets the next as a new tensor, which it must prepare."""
    stock = Net(LAYERS[layer]).to(device)
    ours = accelerate(stock, verbose=False)
    ours.load_state_dict(stock.state_dict(keep_vars=True), assign=True)
    theirs = _without_add_self_loops(stock)
    for_pyg = _as_given if layer == "Transformer" else _with_loops
    steps = [
        (torch.randn(num_nodes, _WIDTH, device=device), edges.to(device))
        for edges, num_nodes in graphs
    ]
    edges, num_nodes = graphs[0]
    graph_changes = len(graphs) > 1

    def make_run(net: Callable[..., Tensor], convert: Callable[[Tensor, int], Any]) -> Run:
        """``convert`` turns an ``edge_index`` and its node count into what ``net`` takes."""
        if not graph_changes:
            [(x, edge_index)] = steps
            return functools.partial(net, x, convert(edge_index, num_nodes))
        step_cycle = itertools.cycle(steps)

        def run() -> Tensor:
            x, edge_index = next(step_cycle)
            return net(x, convert(edge_index.clone(), len(x)))

        return run

    def pyg(net: Callable[..., Tensor], convert: Callable[[Tensor, int], Any] = for_pyg) -> Run:
        edge_tensor_bytes = 4 * _WIDTH * (edges.shape[1] + num_nodes)  # float32, with self-loops
        if _EDGE_TENSORS * edge_tensor_bytes > _available_bytes(device):
            raise Unavailable("not run: its edges x channels tensors would not fit in memory")
        return make_run(net, convert)

    def pyg_compiled() -> Run:
        if not compile_peer:
            raise Unavailable("not run: compiling was turned off")
        return pyg(compiled(theirs, dynamic=graph_changes))

    def pyg_sparse() -> Run:
        if not WITH_TORCH_SPARSE:
            raise Unavailable("torch-sparse is not installed")

        def as_matrix(edge_index: Tensor, num_nodes: int) -> SparseTensor:
            edge_index = for_pyg(edge_index, num_nodes)
            return SparseTensor.from_edge_index(edge_index, sparse_sizes=(num_nodes, num_nodes)).t()

        return pyg(theirs, as_matrix)

    def sdpa() -> Run:
        if layer != "Transformer":
            raise Unavailable("it scores by dot products only")
        if num_nodes > _MAX_DENSE_NODES:
            raise Unavailable(f"not run on more than {_MAX_DENSE_NODES:,} nodes")
        return make_run(functools.partial(_dense, theirs), additive_mask)

    replay = device.type == "cuda" and not graph_changes  # a CUDA graph needs an AttentionPattern
    contenders = {
        "meshgraph": lambda: make_run(ours, AttentionPattern if replay else _as_given),
        "PyG": lambda: pyg(theirs),
        "PyG compiled": pyg_compiled,
        "torch-sparse": pyg_sparse,
        "SDPA": sdpa,
    }
    return Case(
        {"layer": layer, "graph": name, "nodes": num_nodes, "edges": edges.shape[1]},
        contenders,
        leaves=[*stock.parameters()],
        tolerance=2e-2,  # rounding can flip a ReLU's sign, which changes gradients by a lot
        forward=False,
        replay=replay,
    )


def graph_names(device: torch.device, quick: bool) -> list[str]:
    if device.type == "cuda":
        names = list(_GPU_GRAPHS)
    else:
        names = [name for name in GRAPHS if name != "32 bodies"]
    return names[:2] if quick else names


def model_cases(device: torch.device, quick: bool, compile_peer: bool = True) -> Iterator[Case]:
    for name in graph_names(device, quick):
        graphs = GRAPHS[name]()
        for layer in LAYERS:
            yield model_case(name, graphs, layer, device, compile_peer and not quick)
