"""Runs a fused GAT or GATv2 layer by PyG's own code, where the kernel does not apply."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor

from meshgraph.nn.fusion.bypass import needs_messages
from meshgraph.nn.message_passing.edges import Graph, is_sparse_matrix
from meshgraph.ops import AttentionPattern


def needs_pyg(layer: MessagePassing, graph: Graph, return_weights: bool | None) -> bool:
    """Whether something has to see each edge, or the weights go into a sparse matrix."""
    return needs_messages(layer) or bool(return_weights and is_sparse_matrix(graph))


def run_pyg(
    forward: Callable[..., Any],
    x: Tensor | tuple[Tensor, OptTensor],
    graph: Graph,
    edge_attr: OptTensor,
    return_weights: bool | None,
    **options: Any,
) -> Any:
    """Calls PyG's ``forward`` a sample at a time, since it takes no batch over one graph."""
    x_source = x if isinstance(x, Tensor) else x[0]
    if isinstance(graph, AttentionPattern):
        graph = graph.to(x_source.device).edge_index
    if x_source.dim() == 2:
        # PyG returns the weights for any bool, even False, so False has to become None.
        true_or_none = return_weights or None
        return forward(x, graph, edge_attr, return_attention_weights=true_or_none, **options)

    def sample_of(tensor: OptTensor, index: int) -> OptTensor:
        is_batched = tensor is not None and tensor.dim() == x_source.dim()
        return tensor[index] if is_batched else tensor

    results = []
    for index in range(len(x_source)):
        sample = x[index] if isinstance(x, Tensor) else (x_source[index], sample_of(x[1], index))
        sample_attr = sample_of(edge_attr, index)
        results.append(run_pyg(forward, sample, graph, sample_attr, return_weights, **options))
    if not return_weights:
        return torch.stack(results)

    if is_sparse_matrix(graph):
        raise ValueError("a sparse matrix cannot hold the weights of a batch; pass an edge_index")
    outs, attentions = zip(*results, strict=True)
    edge_indices, weights = zip(*attentions, strict=True)
    return torch.stack(outs), (edge_indices[0], torch.stack(weights))
