"""A semantic graph convolution by gathering and scattering."""

from torch import Tensor

from meshgraph.ops.pattern.softmax import edge_softmax


def semantic_conv(
    x: Tensor, weight: Tensor, logits: Tensor, bias: Tensor | None, edge_index: Tensor
) -> Tensor:
    """Sums in the dtype of ``logits``, and returns that of ``x``."""
    source, target = edge_index
    batch_size, num_nodes, _ = x.shape
    channels = weight.shape[-1]

    # Row 2j is what node j sends to itself, and row 2j + 1 what it sends to its neighbours.
    projections = (x @ weight.flatten(1)).view(batch_size, 2 * num_nodes, channels)
    messages = projections.index_select(1, 2 * source + (source != target))
    messages = messages * edge_softmax(logits, target, num_nodes)

    out = messages.new_zeros(batch_size, num_nodes, channels).index_add(1, target, messages)
    if bias is not None:
        out = out + bias
    return out.to(x.dtype)
