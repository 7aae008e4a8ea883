"""The neighbourhood sum of a semantic graph convolution, by gathering and scattering."""

from torch import Tensor

from meshgraph.ops.plain.softmax import edge_softmax


def semantic_sum(
    h: Tensor, logits: Tensor, bias: Tensor | None, edge_index: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the result and the edge weights."""
    source, target = edge_index
    weights = edge_softmax(logits, target, h.shape[-3])
    messages = h.flatten(-3, -2).index_select(-2, 2 * source + (source != target)) * weights
    out = messages.new_zeros((*h.shape[:-2], h.shape[-1])).index_add(-2, target, messages)
    return (out if bias is None else out + bias).to(h.dtype), weights
