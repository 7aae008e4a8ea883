"""What the fused GAT and GATv2 layers do alike, before and after they attend."""

import torch
from torch import Tensor
from torch_geometric.nn import GATConv, GATv2Conv
from torch_geometric.typing import OptTensor
from torch_geometric.utils import add_self_loops

from meshgraph.nn.fusion.projection import project
from meshgraph.nn.message_passing.edges import (
    Graph,
    LayerOutput,
    check_edge_attr,
    read_edges,
    stored_edge_attr,
)
from meshgraph.ops import Attention
from meshgraph.ops.pattern import find_pattern, own_edges
from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.modes import is_untraced, needs_plain_ops

type GATLayer = GATConv | GATv2Conv


def prepare_edges(
    layer: GATLayer, graph: Graph, edge_attr: OptTensor, query: Tensor, value: Tensor
) -> tuple[Tensor, OptTensor]:
    """Sources and targets with the layer's self-loops, and their features ``[..., E, D]``."""
    edges = read_edges(graph, value.device, layer.flow)
    if edge_attr is None:
        edge_attr = stored_edge_attr(edges)
    if edge_attr is not None:
        if edge_attr.dim() == 1:
            edge_attr = edge_attr.unsqueeze(-1)
        check_edge_attr(edge_attr, edges.index)
    if not layer.add_self_loops:
        return edges.index, edge_attr

    num_sources = value.shape[-3]
    num_targets = query.shape[-3]
    looped, kept = _replace_self_loops(edges.index, num_sources, num_targets)
    if edge_attr is None:
        return looped, None

    # PyG fills in the loops' features. It takes them edges first, and in the layer's flow.
    edge_attr = edge_attr.movedim(-2, 0)
    edge_index = _in_layer_flow(layer, edges.index).long()
    if kept is not None:
        edge_attr = edge_attr[kept]
        edge_index = edge_index[:, kept]
    num_loops = min(num_sources, num_targets)
    _, edge_attr = add_self_loops(edge_index, edge_attr, layer.fill_value, num_loops)
    return looped, edge_attr.movedim(0, -2)


def _replace_self_loops(
    edge_index: Tensor, num_sources: int, num_targets: int
) -> tuple[Tensor, OptTensor]:
    """Removes the graph's self-loops, and appends one for each node.

    Outside a trace, the result is made once for a graph and shared by all layers.

    Returns:
        The new edges, and which of the given edges were kept; ``None`` means all of them.
    """
    num_loops = min(num_sources, num_targets)
    if is_untraced() and not edge_index.is_meta:
        pattern = find_pattern(edge_index, num_sources, num_targets)
        looped, kept = pattern.with_self_loops(num_loops)
        return own_edges(looped), kept

    kept = (edge_index[0] != edge_index[1]).nonzero().flatten()
    loops = torch.arange(num_loops, device=edge_index.device).expand(2, -1)
    return torch.cat([edge_index[:, kept], loops], 1), kept


def _in_layer_flow(layer: GATLayer, edge_index: Tensor) -> Tensor:
    """Sources and targets in the rows that the layer's ``flow`` has them in."""
    return edge_index if layer.flow == "source_to_target" else edge_index.flip(0)


def _add_bias(out: Tensor, bias: Tensor) -> Tensor:
    """Adds in place where that is safe, since each copy is a pass over memory."""
    if bias.dtype == out.dtype and not probes.is_view(out) and not needs_plain_ops():
        return out.add_(bias)
    return out + bias


def layer_output(
    layer: GATLayer, result: Tensor | Attention, x_target: OptTensor, edge_index: Tensor
) -> LayerOutput:
    """Joins the heads of ``result``, and adds the bias and the residual."""
    out = result.out if isinstance(result, Attention) else result
    bias = layer.bias
    if layer.concat:
        if bias is not None:  # before flatten, since a view is not added to in place
            out = _add_bias(out, bias.view(out.shape[-2:]))
        out = out.flatten(-2)
    else:
        out = out.mean(-2)
        if bias is not None:
            out = _add_bias(out, bias)
    if layer.res is not None and x_target is not None:
        out = out + project(layer.res, x_target)

    if isinstance(result, Attention):
        return out, (_in_layer_flow(layer, edge_index).clone(), result.applied)
    return out
