"""The custom op behind the kernels that walk edge lists, with its gradient.

Tensors have at most one batch dimension here. The forward pass keeps the attention weights
``[B, E, H]``, which spares the backward pass a second set of dot products.
"""

from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.backends import load_kernels
from meshgraph.ops.custom import CustomOp, differentiable_gradients
from meshgraph.ops.memory import accumulator_dtype, all_dense, allocate
from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.plain import attention as plain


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
    scale: float,
    keep_scale: float,
    store_weights: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    pattern = find_pattern(edge_index, k.shape[-3], q.shape[-3])
    out, weights = _results(q, k, v, edge_index, store_weights, backend)
    q, k, v, bias, keep = all_dense(q, k, v, bias, keep)
    load_kernels(backend, "attention").forward(
        q, k, v, pattern, bias, keep, scale, keep_scale, out, weights if store_weights else None
    )
    return out, weights


def _gradients(
    q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor, weights: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad_q, grad_k, grad_v, grad_scores = (allocate(x, x.shape) for x in (q, k, v, weights))
    return grad_q, grad_k, grad_v, grad_scores


def _run_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_index: Tensor,
    weights: Tensor,
    keep: Tensor | None,
    grad_out: Tensor,
    grad_weights: Tensor | None,
    scale: float,
    keep_scale: float,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    pattern = find_pattern(edge_index, k.shape[-3], q.shape[-3])
    grads = _gradients(q, k, v, edge_index, weights)
    q, k, v, weights, keep, grad_out, grad_weights = all_dense(
        q, k, v, weights, keep, grad_out, grad_weights
    )
    load_kernels(backend, "attention").backward(
        q, k, v, pattern, weights, keep, scale, keep_scale, grad_out, grad_weights, grads
    )
    return grads


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:6], output[1])
    ctx.options = inputs[6:]
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_out: Tensor | None, grad_weights: Tensor | None) -> tuple[Any, ...]:
    *tensors, weights = ctx.saved_tensors
    q, k, v, edge_index, bias, keep = tensors
    scale, keep_scale, stored, backend = ctx.options
    if grad_out is None:
        grad_out = torch.zeros_like(q)
    if not stored:
        grad_weights, weights = None, edge_attention(*tensors, scale, keep_scale, True, backend)[1]
    if torch.is_grad_enabled():
        inputs = (*tensors, scale, keep_scale)
        grads = differentiable_gradients(plain.sparse_attention, inputs, (grad_out, grad_weights))
        return *grads, None, None
    *grads, grad_scores = _edge_attention_backward(
        q, k, v, edge_index, weights, keep, grad_out, grad_weights, scale, keep_scale, backend
    )
    return *grads, None, None if bias is None else grad_scores, *[None] * 5


edge_attention = CustomOp("sparse_attention", _forward, _results, _setup, _backward)
_edge_attention_backward = CustomOp("sparse_attention_backward", _run_backward, _gradients)
