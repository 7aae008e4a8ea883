"""Sparse attention by gathering and scattering: the kernels' equivalent in plain PyTorch."""

from torch import Tensor
from torch.nn.functional import leaky_relu

from meshgraph.ops.attention.records import Inputs
from meshgraph.ops.attention.scores import GAT, GAT_V2_VECTOR, KEY_VECTOR, QUERY_VECTOR
from meshgraph.ops.pattern.softmax import edge_softmax
from meshgraph.ops.runtime.memory import accumulator_dtype


def _scores(inputs: Inputs, query: Tensor, key: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """The attention logits, ``[..., E, H]``."""
    if inputs.vectors is None:  # a dot product
        products = query.index_select(-3, target) * key.index_select(-3, source)
        scores = products.sum(-1) * inputs.factor
        return scores if inputs.bias is None else scores + inputs.bias

    if inputs.kind == GAT:
        query_term = (query * inputs.vectors[QUERY_VECTOR]).sum(-1)
        key_term = (key * inputs.vectors[KEY_VECTOR]).sum(-1)
        scores = query_term.index_select(-2, target) + key_term.index_select(-2, source)
        if inputs.bias is not None:
            scores = scores + inputs.bias
        return leaky_relu(scores, inputs.factor)

    # GATv2.
    sums = query.index_select(-3, target) + key.index_select(-3, source)
    if inputs.edge_features is not None:
        sums = sums + inputs.edge_features
    return (leaky_relu(sums, inputs.factor) * inputs.vectors[GAT_V2_VECTOR]).sum(-1)


def sparse_attention(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """The result ``[..., targets, H, C]``, and the weights ``[..., E, H]`` before dropout."""
    source, target = inputs.edge_index.long()
    dtype = accumulator_dtype(inputs.query.dtype)
    query = inputs.query.to(dtype)
    key = inputs.key.to(dtype)
    value = inputs.value.to(dtype)

    scores = _scores(inputs, query, key, source, target)
    weights = edge_softmax(scores, target, query.shape[-3])
    applied = weights if inputs.keep is None else weights * inputs.keep * inputs.keep_scale

    messages = applied.unsqueeze(-1) * value.index_select(-3, source)
    out = messages.new_zeros(query.shape).index_add(-3, target, messages)
    return out.to(inputs.query.dtype), weights
