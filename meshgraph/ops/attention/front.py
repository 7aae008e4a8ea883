"""The front of sparse attention: checks, batching and the choice of backend."""

import math
from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor

from meshgraph.ops.attention import plain
from meshgraph.ops.attention.gradient import edge_attention
from meshgraph.ops.attention.scores import DOT, GAT
from meshgraph.ops.block_attention.gradient import block_attention
from meshgraph.ops.dropout import keep_mask
from meshgraph.ops.pattern import AttentionPattern, check_edge_index, find_pattern, own_edges
from meshgraph.ops.runtime.backends import FLOAT_DTYPES, choose_backend
from meshgraph.ops.runtime.memory import accumulator_dtype
from meshgraph.ops.runtime.modes import (
    autocast_dtype,
    is_untraced,
    needs_grad,
)

_BACKENDS = ("torch", "cpu", "triton", "block")


def _check_features(q: Tensor, k: Tensor, v: Tensor) -> None:
    if q.dtype not in FLOAT_DTYPES or not q.dtype == k.dtype == v.dtype:
        raise TypeError(
            f"q, k and v must share one floating-point dtype, got {q.dtype}, "
            f"{k.dtype} and {v.dtype}"
        )
    if not q.device == k.device == v.device:
        raise ValueError(
            f"q, k and v must be on one device, got {q.device}, {k.device} and {v.device}"
        )
    query, key, value = q.shape, k.shape, v.shape
    if len(query) < 3 or len(key) < 3 or query[-2:] != key[-2:] or key[-3:] != value[-3:]:
        raise ValueError(
            "q must have shape [..., targets, H, C], and k and v [..., sources, H, C]; "
            f"got {list(query)}, {list(key)} and {list(value)}"
        )
    if 0 in query[-2:]:
        raise ValueError(f"q needs at least one head and one channel, got shape {list(query)}")


def _edges(pattern: AttentionPattern | Tensor, q: Tensor, k: Tensor) -> Tensor:
    """The ``edge_index`` that stands for ``pattern`` inside the ops."""
    if isinstance(pattern, AttentionPattern):
        if pattern.num_sources != k.shape[-3] or pattern.num_targets != q.shape[-3]:
            raise ValueError(
                f"the pattern has {pattern.num_sources} sources and {pattern.num_targets} targets, "
                f"but k has {k.shape[-3]} nodes and q has {q.shape[-3]}"
            )
        return own_edges(pattern if pattern.device == q.device else pattern.to(q.device))
    check_edge_index(pattern)
    if pattern.device != q.device:
        raise ValueError(f"edge_index is on {pattern.device}, but q is on {q.device}")
    edge_index = pattern.as_tensor() if hasattr(pattern, "as_tensor") else pattern  # an EdgeIndex
    if is_untraced():
        return own_edges(find_pattern(edge_index, k.shape[-3], q.shape[-3]))
    return edge_index


def _batch_shape(*tensors: Tensor) -> torch.Size:
    shapes = [tensor.shape[:-3] for tensor in tensors]
    try:
        return torch.broadcast_shapes(*shapes)
    except RuntimeError:
        found = ", ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"the batch dimensions of q, k and v do not broadcast: {found}") from None


def _checked(
    name: str, term: Tensor, q: Tensor, shape: tuple[int, ...], dtype: torch.dtype
) -> Tensor:
    """A term of the scores, broadcast to ``shape``."""
    if not term.is_floating_point():
        raise TypeError(
            f"{name} is added to the scores and must be floating-point, got {term.dtype}"
        )
    if term.device != q.device:
        raise ValueError(f"{name} is on {term.device}, but q is on {q.device}")
    pairs = zip(reversed(term.shape), reversed(shape), strict=False)
    if not 2 <= term.dim() <= len(shape) or any(a != 1 and a != b for a, b in pairs):
        axes = "[..., E, H] = " if name == "bias" else ""
        raise ValueError(
            f"{name} must broadcast to {axes}{list(shape)}, got shape {list(term.shape)}"
        )
    term = term.to(dtype)
    return term if term.shape == shape else term.expand(shape)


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
        >>> q = k = torch.zeros(3, 1, 1)
        >>> v = torch.tensor([2.0, 4.0, 8.0]).view(3, 1, 1)
        >>> sparse_attention(q, k, v, torch.tensor([[0, 1, 2], [2, 2, 0]])).flatten()
        tensor([8., 0., 3.])
    """
    if isinstance(scale, Tensor):  # a learned temperature keeps its gradient
        q, scale = q * scale.to(q.dtype), 1.0
    return attend(q, k, v, pattern, scale, bias, dropout_p, backend, return_weights)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pattern: AttentionPattern | Tensor,
    factor: float | None,
    bias: Tensor | None,
    dropout_p: float,
    backend: str,
    return_weights: bool,
    score: int = DOT,
    vectors: Tensor | None = None,
    features: Tensor | None = None,
) -> Any:
    """:func:`sparse_attention` with any of :mod:`meshgraph.ops.attention.scores`.

    Args:
        vectors: ``[2, H, C]`` for ``GAT``, and ``[1, H, C]`` for ``GAT_V2``. Both need ``k is v``.
        features: For ``GAT_V2``; broadcasts to ``[..., E, H, C]``.
    """
    shared = score != DOT and q is v
    if (low := autocast_dtype(q)) and all(x.is_floating_point() for x in (q, k, v)):
        q, k, v = q.to(low), k.to(low), v.to(low)
    _check_features(q, k, v)
    edge_index = _edges(pattern, q, k)
    backend = choose_backend(
        backend, _BACKENDS if score == DOT else _BACKENDS[:3], q, channels=q.shape[-1]
    )
    *batch, _, heads, channels = q.shape
    if k.shape != v.shape or k.shape[:-3] != q.shape[:-3]:
        batch = list(_batch_shape(q, k, v))
        q, k, v = (x.expand(*batch, -1, -1, -1) for x in (q, k, v))
    per_edge = (*batch, edge_index.shape[1], heads)
    if bias is not None:
        bias = _checked("bias", bias, q, per_edge, accumulator_dtype(q.dtype))
    if vectors is not None:
        shape = (2 if score == GAT else 1, heads, channels)
        vectors = _checked("vectors", vectors, q, shape, accumulator_dtype(q.dtype))
    if features is not None:
        features = _checked("features", features, q, (*per_edge, channels), q.dtype)
    factor = 1 / math.sqrt(channels) if factor is None else float(factor)
    keep, keep_scale = keep_mask(q, per_edge, dropout_p)

    if backend == "torch":
        out, weights = plain.sparse_attention(
            q, k, v, edge_index, bias, keep, factor, keep_scale, vectors, features, score
        )
    else:
        tensors = [q, k, v, edge_index, bias, keep, vectors, features]
        if len(batch) > 1:
            tensors = [
                x if x is None or x is edge_index or x is vectors else x.flatten(0, len(batch) - 1)
                for x in tensors
            ]
        if backend != "block":
            options = (factor, keep_scale, score, shared, return_weights, needs_grad(tensors))
            out, weights, _ = edge_attention(*tensors, *options, backend)
        elif return_weights:
            raise ValueError(
                "backend 'block' cannot serve this call: it gives no attention weights"
            )
        else:
            out, weights = block_attention(*tensors[:6], factor, keep_scale)
        if len(batch) > 1:
            out, weights = out.view(q.shape), weights.view(per_edge) if return_weights else weights
    if not return_weights:
        return out
    weights = weights.to(q.dtype)
    return Attention(out, weights, weights if keep is None else weights * keep * keep_scale)
