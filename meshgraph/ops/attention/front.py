"""The entry point of sparse attention: checks a call, and hands it to a backend."""

from typing import Literal, NamedTuple, overload

from torch import Tensor

from meshgraph.ops.attention import plain
from meshgraph.ops.attention.checks import checked_edges, checked_features
from meshgraph.ops.attention.gradient import edge_attention
from meshgraph.ops.attention.records import Inputs
from meshgraph.ops.attention.scores import DOT, DotProductScore, Score
from meshgraph.ops.block_attention import BlockInputs, block_attention
from meshgraph.ops.dropout import keep_mask
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.runtime.backends import choose_backend
from meshgraph.ops.runtime.modes import autocast_dtype, needs_grad

_BACKENDS = ("torch", "cpu", "triton")
_DOT_PRODUCT_BACKENDS = (*_BACKENDS, "block")


class Attention(NamedTuple):
    """A result ``[..., targets, H, C]`` with the weights ``[..., E, H]`` behind it."""

    out: Tensor
    weights: Tensor
    """Before dropout, so each target's weights sum to 1."""
    applied: Tensor
    """After dropout: what the values were multiplied by."""


@overload
def sparse_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pattern: AttentionPattern | Tensor,
    scale: float | None = None,
    bias: Tensor | None = None,
    dropout_p: float = 0.0,
    backend: str = "auto",
    *,
    return_weights: Literal[False] = False,
) -> Tensor: ...


@overload
def sparse_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pattern: AttentionPattern | Tensor,
    scale: float | None = None,
    bias: Tensor | None = None,
    dropout_p: float = 0.0,
    backend: str = "auto",
    *,
    return_weights: Literal[True],
) -> Attention: ...


def sparse_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pattern: AttentionPattern | Tensor,
    scale: float | None = None,
    bias: Tensor | None = None,
    dropout_p: float = 0.0,
    backend: str = "auto",
    *,
    return_weights: bool = False,
) -> Tensor | Attention:
    r"""Multi-head dot-product attention along the edges of a graph.

    .. math::
        \mathrm{out}_i = \sum_{j \to i} \operatorname{softmax}_{j \to i}
        (\mathrm{scale} \cdot q_i^\top k_j + \mathrm{bias}_{j \to i}) \, v_j

    A target with no edges, or whose bias is all ``-inf``, gives zeros. A repeated edge counts
    twice. Leading dimensions broadcast, and every sample uses the same graph.

    Args:
        q: Queries, ``[..., targets, H, C]``.
        k: Keys, ``[..., sources, H, C]``.
        v: Values, ``[..., sources, H, C]``.
        pattern: An :class:`AttentionPattern`, or an ``edge_index`` ``[2, E]`` of sources and
            targets, whose pattern is kept for as long as the tensor lives unchanged.
        scale: The factor on the dot products; ``C ** -0.5`` by default.
        bias: Added to the scores; broadcasts to ``[..., E, H]``, in the order of the edges given.
        dropout_p: The chance that a weight is dropped. It applies whenever it is above 0.
        backend: ``"auto"``, ``"torch"``, ``"cpu"``, ``"triton"`` or ``"block"``.
        return_weights: Whether to return an :class:`Attention` with differentiable weights.

    Returns:
        ``[..., targets, H, C]``.

    Example:
        >>> import torch
        >>> q = k = torch.zeros(3, 1, 1)
        >>> v = torch.tensor([2.0, 4.0, 8.0]).view(3, 1, 1)
        >>> sparse_attention(q, k, v, torch.tensor([[0, 1, 2], [2, 2, 0]])).flatten()
        tensor([8., 0., 3.])
    """
    if isinstance(scale, Tensor):  # a learned temperature keeps its gradient
        q = q * scale.to(q.dtype)
        scale = 1.0
    return attend(
        q,
        k,
        v,
        pattern,
        score=DotProductScore(scale, bias),
        dropout_p=dropout_p,
        backend=backend,
        return_weights=return_weights,
    )


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pattern: AttentionPattern | Tensor,
    *,
    score: Score,
    dropout_p: float = 0.0,
    backend: str = "auto",
    return_weights: bool = False,
) -> Tensor | Attention:
    """:func:`sparse_attention` with any of the scores in :mod:`meshgraph.ops.attention.scores`."""
    query_is_value = query is value  # first, since a cast or a broadcast makes new tensors
    low_precision = autocast_dtype(query)
    if low_precision and all(x.is_floating_point() for x in (query, key, value)):
        query, key, value = (x.to(low_precision) for x in (query, key, value))
    query, key, value = checked_features(query, key, value)
    edge_index = checked_edges(pattern, query, key)

    *batch, _, heads, channels = query.shape
    weights_shape = (*batch, edge_index.shape[1], heads)
    terms = score.terms(query, weights_shape)
    supported_backends = _DOT_PRODUCT_BACKENDS if terms.kind == DOT else _BACKENDS
    backend = choose_backend(backend, supported_backends, query, channels=channels)
    keep, keep_scale = keep_mask(query, weights_shape, dropout_p)
    differentiable = (query, key, value, terms.bias, terms.vectors, terms.edge_features)
    inputs = Inputs(
        query,
        key,
        value,
        edge_index,
        bias=terms.bias,
        keep=keep,
        vectors=terms.vectors,
        edge_features=terms.edge_features,
        factor=terms.factor,
        keep_scale=keep_scale,
        kind=terms.kind,
        query_is_value=query_is_value and terms.kind != DOT,
        return_weights=return_weights,
        for_backward=needs_grad(differentiable),
        backend=backend,
    )

    if backend == "torch":
        out, weights = plain.sparse_attention(inputs)
    elif len(batch) <= 1:
        out, weights = _run_kernels(inputs)
    else:
        out, weights = _run_kernels(_with_one_batch_dimension(inputs))
        out = out.view(query.shape)
        weights = weights.view(weights_shape) if return_weights else weights
    if not return_weights:
        return out

    weights = weights.to(query.dtype)
    applied = weights if keep is None else weights * keep * keep_scale
    return Attention(out, weights, applied)


def _with_one_batch_dimension(inputs: Inputs) -> Inputs:
    last_batch_dim = inputs.query.dim() - 4  # the one before [targets, H, C]

    def flatten_if_given(tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else tensor.flatten(0, last_batch_dim)

    return inputs._replace(
        query=inputs.query.flatten(0, last_batch_dim),
        key=inputs.key.flatten(0, last_batch_dim),
        value=inputs.value.flatten(0, last_batch_dim),
        bias=flatten_if_given(inputs.bias),
        keep=flatten_if_given(inputs.keep),
        edge_features=flatten_if_given(inputs.edge_features),
    )


def _run_kernels(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """The result and the weights, which may be empty unless they were asked for."""
    if inputs.backend != "block":
        results = edge_attention(inputs)
        return results.out, results.weights

    if inputs.return_weights:
        raise ValueError("backend 'block' cannot serve this call: it gives no attention weights")
    block_inputs = BlockInputs(
        inputs.query,
        inputs.key,
        inputs.value,
        inputs.edge_index,
        bias=inputs.bias,
        keep=inputs.keep,
        scale=inputs.factor,
        keep_scale=inputs.keep_scale,
    )
    out = block_attention(block_inputs).out
    return out, out.new_empty(0)
