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
    """Sends ``value`` ``[..., N, H, C]`` through ``propagate`` with ``weights`` ``[..., E, H]``.

    The layer has ``node_dim=0``, and its ``message`` is :func:`weighted_message`.
    """
    size = (value.shape[-3], num_targets)
    value = value.expand(*weights.shape[:-2], -1, -1, -1).movedim(-3, 0)
    if edge_value is not None:
        edge_value = edge_value.expand(*weights.shape, -1).movedim(-3, 0)
    if layer.flow != "source_to_target":
        edge_index, size = edge_index.flip(0), size[::-1]
    alpha = weights.movedim(-2, 0)
    out = layer.propagate(
        edge_index.long(), size=size, value=value, alpha=alpha, edge_value=edge_value
    )
    return out.movedim(0, -3)


def weighted_message(value_j: Tensor, alpha: Tensor, edge_value: Tensor | None) -> Tensor:
    return (value_j if edge_value is None else value_j + edge_value) * alpha.unsqueeze(-1)
