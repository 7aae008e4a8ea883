"""The custom op behind the kernels that walk edge lists, with its gradient.

Tensors have at most one batch dimension here. The forward pass keeps the attention weights
``[B, E, H]``, which spares the backward pass a second set of dot products.

Where one tensor is both key and value, or ``shared`` says that it is the query too, the kernels sum
its gradient into the value's, and the others come back empty.
"""

from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.backends import load_kernels
from meshgraph.ops.custom import CustomOp, differentiable_gradients
from meshgraph.ops.memory import accumulator_dtype, all_dense, allocate
from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.plain import attention as plain
from meshgraph.ops.scores import DOT


def _results(
    q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    *batch, _, heads, _ = shape = q.shape
    stored = edge_index.shape[1] if rest[-2] else 0
    return allocate(q, shape), allocate(q, (*batch, stored, heads), accumulator_dtype(q.dtype))


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_index: Tensor,
    bias: Tensor | None,
    keep: Tensor | None,
    vectors: Tensor | None,
    features: Tensor | None,
    factor: float,
    keep_scale: float,
    score: int,
    shared: bool,
    store_weights: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    pattern = find_pattern(edge_index, k.shape[-3], q.shape[-3])
    out, weights = _results(q, k, v, edge_index, store_weights, backend)
    load_kernels(backend, "attention").forward(
        all_dense(q, k, v, bias, keep, vectors, features), pattern, factor, keep_scale, score,
        out, weights if store_weights else None,
    )  # fmt: skip
    return out, weights


def _gradients(
    q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor, bias: Any, keep: Any, vectors: Any,
    features: Any, weights: Tensor, *rest: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    score, shared = rest[-3:-1]
    wanted = (None if shared else q, k if score == DOT else None, v, weights, vectors, features)
    return tuple(q.new_empty(0) if x is None else allocate(x, x.shape) for x in wanted)  # type: ignore[return-value]


def _run_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_index: Tensor,
    bias: Tensor | None,
    keep: Tensor | None,
    vectors: Tensor | None,
    features: Tensor | None,
    weights: Tensor,
    grad_out: Tensor,
    grad_weights: Tensor | None,
    factor: float,
    keep_scale: float,
    score: int,
    shared: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    pattern = find_pattern(edge_index, k.shape[-3], q.shape[-3])
    grads = _gradients(
        q, k, v, edge_index, bias, keep, vectors, features, weights, score, shared, backend
    )
    grad_q, grad_k, grad_v, *others = grads
    load_kernels(backend, "attention").backward(
        all_dense(q, k, v, bias, keep, vectors, features), pattern, factor, keep_scale, score,
        shared,
        all_dense(weights, grad_out, grad_weights), (grad_v if shared else grad_q, grad_k, grad_v,
        *others),
    )  # fmt: skip
    return grads


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:8], output[1])
    ctx.options = inputs[8:]
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_out: Tensor | None, grad_weights: Tensor | None) -> tuple[Any, ...]:
    *tensors, weights = ctx.saved_tensors
    *options, stored, backend = ctx.options
    (factor, keep_scale, score, shared), (bias, _, vectors, features) = options, tensors[4:]
    if grad_out is None:
        grad_out = torch.zeros_like(tensors[0])
    if not stored:
        grad_weights, weights = None, edge_attention(*tensors, *options, True, backend)[1]
    if torch.is_grad_enabled():
        inputs = (*tensors[:6], factor, keep_scale, vectors, features, score)
        grads = differentiable_gradients(plain.sparse_attention, inputs, (grad_out, grad_weights))
        return *grads[:6], *grads[8:10], *[None] * 6
    q, k, v, scores, grad_vectors, grad_features = _edge_attention_backward(
        *tensors, weights, grad_out, grad_weights, *options, backend
    )
    return (
        None if shared else q, k if score == DOT else None, v, None,
        None if bias is None else scores, None,
        None if vectors is None else grad_vectors, None if features is None else grad_features,
        *[None] * 6,
    )  # fmt: skip


edge_attention = CustomOp("sparse_attention", _forward, _results, _setup, _backward)
_edge_attention_backward = CustomOp("sparse_attention_backward", _run_backward, _gradients)
