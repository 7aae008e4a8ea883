"""What the fused GAT and GATv2 layers do alike, before and after their scores."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor
from torch_geometric.utils import add_self_loops

from meshgraph.nn.fusion.bypass import needs_messages
from meshgraph.nn.fusion.projection import project
from meshgraph.nn.message_passing.edges import Graph, read_edges
from meshgraph.ops import AttentionPattern
from meshgraph.ops.pattern import find_pattern, own_edges
from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.modes import is_untraced, needs_plain_ops


def is_matrix(graph: Graph) -> bool:
    return (
        not isinstance(graph, AttentionPattern) and getattr(graph, "layout", None) != torch.strided
    )


def needs_parent(layer: Any, graph: Graph, return_weights: bool | None) -> bool:
    """Whether something has to see each edge, or the weights go into a sparse matrix."""
    return needs_messages(layer) or bool(return_weights and is_matrix(graph))


def run_parent(
    forward: Callable[..., Any], x: Any, graph: Graph, edge_attr: OptTensor, **options: Any
) -> Any:
    """PyG's own ``forward``, a sample at a time, since it takes no batch over one graph."""
    parts = (x,) if isinstance(x, Tensor) else x
    if isinstance(graph, AttentionPattern):
        graph = graph.to(parts[0].device).edge_index
    options["return_attention_weights"] = options["return_attention_weights"] or None
    if parts[0].dim() == 2:
        return forward(x, graph, edge_attr, **options)

    def sample(tensor: OptTensor, index: int) -> OptTensor:
        return tensor[index] if tensor is not None and tensor.dim() == parts[0].dim() else tensor

    results = [
        run_parent(
            forward,
            x[i] if isinstance(x, Tensor) else tuple(sample(p, i) for p in x),
            graph,
            sample(edge_attr, i),
            **options,
        )
        for i in range(len(parts[0]))
    ]
    if not options["return_attention_weights"]:
        return torch.stack(results)
    if is_matrix(graph):
        raise ValueError("a sparse matrix cannot hold the weights of a batch; pass an edge_index")
    outs, (edges, weights) = (r[0] for r in results), zip(*(r[1] for r in results), strict=True)
    return torch.stack(list(outs)), (edges[0], torch.stack(weights))


def prepare_edges(
    layer: Any, graph: Graph, edge_attr: OptTensor, values: Tensor, num_targets: int, loops: int
) -> tuple[Tensor, OptTensor]:
    """Sources and targets with the layer's self-loops, and their features ``[..., E, D]``.

    The edges with loops are made once for a graph, and shared by all layers.
    """
    edges, stored = read_edges(graph, values.device, layer.flow)
    if edge_attr is None and stored is not None and stored.dim() > 1:
        edge_attr = stored
    if edge_attr is not None:
        edge_attr = edge_attr.unsqueeze(-1) if edge_attr.dim() == 1 else edge_attr
        if edge_attr.shape[-2] != edges.shape[1]:
            raise ValueError(
                f"edge_attr must have shape [..., {edges.shape[1]}, D], got {list(edge_attr.shape)}"
            )
    if not layer.add_self_loops:
        return edges, edge_attr
    kept: OptTensor
    if is_untraced() and not edges.is_meta:
        pattern, kept = find_pattern(edges, values.shape[-3], num_targets).with_self_loops(loops)
        looped = own_edges(pattern)
    else:
        kept = (edges[0] != edges[1]).nonzero().flatten()
        looped = torch.cat(
            [edges[:, kept], torch.arange(loops, device=edges.device).expand(2, -1)], 1
        )
    if edge_attr is None:
        return looped, None
    rows, given = edge_attr.movedim(-2, 0), as_given(layer, edges).long()
    if kept is not None:
        rows, given = rows[kept], given[:, kept]
    return looped, add_self_loops(given, rows, layer.fill_value, loops)[1].movedim(0, -2)


def as_given(layer: Any, edges: Tensor) -> Tensor:
    """Sources and targets in the rows that the layer's ``flow`` has them in."""
    return edges if layer.flow == "source_to_target" else edges.flip(0)


def finish(layer: Any, result: Any, x_target: OptTensor, edges: Tensor) -> Any:
    """Joins the heads, and adds the residual and the bias."""
    out = result if isinstance(result, Tensor) else result.out
    out = out if layer.concat else out.mean(-2)
    if layer.bias is not None:  # in place, and before any view: each copy is a pass over memory
        bias = layer.bias.view(out.shape[-2:]) if layer.concat else layer.bias
        out = (
            out.add_(bias)
            if bias.dtype == out.dtype and not probes.is_view(out) and not needs_plain_ops()
            else out + bias
        )
    out = out.flatten(-2) if layer.concat else out
    if layer.res is not None and x_target is not None:
        out = out + project(layer.res, x_target)
    return (
        out
        if isinstance(result, Tensor)
        else (out, (as_given(layer, edges).clone(), result.applied))
    )
