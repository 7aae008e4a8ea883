"""Sparse attention by gathering and scattering."""

from torch import Tensor

from meshgraph.ops.memory import accumulator_dtype
from meshgraph.ops.plain.softmax import edge_softmax


def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge_index: Tensor,
    bias: Tensor | None,
    keep: Tensor | None,
    scale: float,
    keep_scale: float,
) -> tuple[Tensor, Tensor]:
    """Returns the result and the attention weights before dropout."""
    source, target = edge_index.long()
    dtype, real = query.dtype, accumulator_dtype(query.dtype)
    query, key, value = query.to(real), key.to(real), value.to(real)
    scores = (query.index_select(-3, target) * key.index_select(-3, source)).sum(-1) * scale
    weights = edge_softmax(scores if bias is None else scores + bias, target, query.shape[-3])
    kept = weights if keep is None else weights * keep * keep_scale
    messages = kept.unsqueeze(-1) * value.index_select(-3, source)
    out = messages.new_zeros((*query.shape[:-1], value.shape[-1])).index_add(-3, target, messages)
    return out.to(dtype), weights
