"""The custom op behind the kernels that walk edge lists, with its gradient.

Tensors have at most one batch dimension here. For the backward pass, the CPU's kernels keep the
attention weights ``[B, E, H]``, which spares them a second set of dot products. A GPU computes
faster than it scatters, so its kernels keep only each target's softmax statistics.

Where one tensor is both key and value, or ``shared`` says that it is the query too, the kernels sum
its gradient into the value's, and the others come back empty.
"""

from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.attention import plain
from meshgraph.ops.attention.scores import DOT, GAT
from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.gradients import differentiable_gradients
from meshgraph.ops.runtime.memory import accumulator_dtype, all_dense, allocate
from meshgraph.ops.runtime.positional_op import CustomOp


def _results(
    q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the weights and the statistics. Those that nothing will read are empty."""
    score, _, return_weights, for_backward, backend = rest[-5:]
    *batch, targets, heads, _ = shape = q.shape
    on_cpu = backend == "cpu"
    edges = edge_index.shape[1] if return_weights or (for_backward and on_cpu) else 0
    weights = allocate(q, (*batch, edges, heads), accumulator_dtype(q.dtype))
    columns = 0 if on_cpu or not for_backward else 3 if score == GAT else 2
    return allocate(q, shape), weights, weights.new_empty((*batch, targets, heads, columns))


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
    return_weights: bool,
    for_backward: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    pattern = find_pattern(edge_index, k.shape[-3], q.shape[-3])
    options = (score, shared, return_weights, for_backward, backend)
    out, weights, statistics = _results(q, k, v, edge_index, *options)
    inputs = all_dense(q, k, v, bias, keep, vectors, features)
    results = [out, weights if weights.numel() else None]
    if backend != "cpu":
        results.append(statistics if for_backward else None)
    load_kernels(backend, "attention").forward(inputs, pattern, factor, keep_scale, score, *results)
    return out, weights, statistics


def _gradients(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_index: Tensor,
    bias: Tensor | None,
    keep: Tensor | None,
    vectors: Tensor | None,
    features: Tensor | None,
    saved: Tensor,
    *rest: Any,
) -> Any:
    score, shared, backend = rest[-3:]
    scores = saved if backend == "cpu" else bias  # the CPU's two passes hand these on
    wanted = (None if shared else q, k if score == DOT else None, v, scores, vectors, features)
    return tuple(q.new_empty(0) if x is None else allocate(x, x.shape) for x in wanted)


def _run_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_index: Tensor,
    bias: Tensor | None,
    keep: Tensor | None,
    vectors: Tensor | None,
    features: Tensor | None,
    saved: Tensor,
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
        q, k, v, edge_index, bias, keep, vectors, features, saved, score, shared, backend
    )
    load_kernels(backend, "attention").backward(
        all_dense(q, k, v, bias, keep, vectors, features),
        pattern,
        factor,
        keep_scale,
        score,
        shared,
        results=all_dense(saved, grad_out, grad_weights),
        grads=(grads[2], *grads[1:]) if shared else grads,
    )
    return grads


def _saved(results: tuple[Tensor, Tensor, Tensor], backend: str) -> Tensor:
    _, weights, statistics = results
    return weights if backend == "cpu" else statistics


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:8], _saved(output, backend=inputs[-1]))
    ctx.options = inputs[8:]
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _backward(
    ctx: Any, grad_out: Tensor | None, grad_weights: Tensor | None, _: Any
) -> tuple[Any, ...]:
    *tensors, saved = ctx.saved_tensors
    *options, return_weights, for_backward, backend = ctx.options
    factor, keep_scale, score, shared = options
    bias, _, vectors, features = tensors[4:]
    if grad_out is None:
        grad_out = torch.zeros_like(tensors[0])
    if not return_weights:
        grad_weights = None
    if not for_backward:
        saved = _saved(edge_attention(*tensors, *options, False, True, backend), backend)
    if torch.is_grad_enabled():
        inputs = (*tensors[:6], factor, keep_scale, vectors, features, score)
        grads = differentiable_gradients(plain.sparse_attention, inputs, (grad_out, grad_weights))
        return *grads[:6], *grads[8:10], *[None] * 7
    q, k, v, scores, grad_vectors, grad_features = _edge_attention_backward(
        *tensors, saved, grad_out, grad_weights, *options, backend
    )
    return (
        None if shared else q, k if score == DOT else None, v, None,
        None if bias is None else scores, None,
        None if vectors is None else grad_vectors, None if features is None else grad_features,
        *[None] * 7,
    )  # fmt: skip


edge_attention = CustomOp("sparse_attention", _forward, _results, _setup, _backward)
_edge_attention_backward = CustomOp("sparse_attention_backward", _run_backward, _gradients)
