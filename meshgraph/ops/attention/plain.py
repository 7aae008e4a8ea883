"""Sparse attention by gathering and scattering."""

from torch import Tensor
from torch.nn.functional import leaky_relu

from meshgraph.ops.attention.scores import DOT, GAT
from meshgraph.ops.pattern.softmax import edge_softmax
from meshgraph.ops.runtime.memory import accumulator_dtype


def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge_index: Tensor,
    bias: Tensor | None,
    keep: Tensor | None,
    factor: float,
    keep_scale: float,
    vectors: Tensor | None = None,
    features: Tensor | None = None,
    score: int = DOT,
) -> tuple[Tensor, Tensor]:
    """Returns the result and the attention weights before dropout."""
    source, target = edge_index.long()
    dtype, real = query.dtype, accumulator_dtype(query.dtype)
    query, key, value = query.to(real), key.to(real), value.to(real)
    shift = 0 if bias is None else bias
    if vectors is None:
        scores = (query.index_select(-3, target) * key.index_select(-3, source)).sum(
            -1
        ) * factor + shift
    elif score == GAT:
        asking, asked = (query * vectors[0]).sum(-1), (key * vectors[1]).sum(-1)
        scores = leaky_relu(
            asking.index_select(-2, target) + asked.index_select(-2, source) + shift, factor
        )
    else:
        sums = query.index_select(-3, target) + key.index_select(-3, source)
        scores = (
            leaky_relu(sums if features is None else sums + features, factor) * vectors[0]
        ).sum(-1)
    weights = edge_softmax(scores, target, query.shape[-3])
    kept = weights if keep is None else weights * keep * keep_scale
    messages = kept.unsqueeze(-1) * value.index_select(-3, source)
    out = messages.new_zeros((*query.shape[:-1], value.shape[-1])).index_add(-3, target, messages)
    return out.to(dtype), weights
