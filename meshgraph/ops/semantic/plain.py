"""A semantic graph convolution by gathering and scattering."""

from torch import Tensor

from meshgraph.ops.pattern.softmax import edge_softmax


def semantic_conv(
    x: Tensor, weight: Tensor, logits: Tensor, bias: Tensor | None, edge_index: Tensor
) -> tuple[Tensor]:
    (source, target), (samples, nodes, _), channels = edge_index, x.shape, weight.shape[-1]
    halves = (x @ weight.flatten(1)).view(samples, 2 * nodes, channels)
    messages = halves.index_select(1, 2 * source + (source != target))
    messages = messages * edge_softmax(logits, target, nodes)
    out = messages.new_zeros(samples, nodes, channels).index_add(1, target, messages)
    return ((out if bias is None else out + bias).to(x.dtype),)
