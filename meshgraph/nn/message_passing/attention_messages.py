"""Attention as PyG message passing, for when explainers or hooks need to see the messages."""

from torch import Tensor
from torch_geometric.nn import MessagePassing


def propagate_attention(
    layer: MessagePassing,
    edge_index: Tensor,
    value: Tensor,
    weights: Tensor,
    num_targets: int,
    edge_value: Tensor | None = None,
) -> Tensor:
    """Sums the weighted values by the layer's ``propagate``, into ``[..., targets, H, C]``.

    Args:
        layer: Has ``node_dim=0``, and :func:`weighted_message` as its ``message``.
        edge_index: Sources and targets, whatever the layer's ``flow``.
        value: ``[..., sources, H, C]``.
        weights: ``[..., E, H]``.
        edge_value: Added to each edge's value; broadcasts to ``[..., E, H, C]``.
    """
    size = (value.shape[-3], num_targets)
    if layer.flow != "source_to_target":
        edge_index = edge_index.flip(0)
        size = size[::-1]

    # PyG takes the nodes and the edges first, so the batch moves behind them.
    batch = weights.shape[:-2]
    value = value.expand(*batch, -1, -1, -1).movedim(-3, 0)
    if edge_value is not None:
        edge_value = edge_value.expand(*weights.shape, -1).movedim(-3, 0)
    alpha = weights.movedim(-2, 0)

    out = layer.propagate(
        edge_index.long(), size=size, value=value, alpha=alpha, edge_value=edge_value
    )
    return out.movedim(0, -3)


def weighted_message(value_j: Tensor, alpha: Tensor, edge_value: Tensor | None) -> Tensor:
    if edge_value is not None:
        value_j = value_j + edge_value
    return value_j * alpha.unsqueeze(-1)
