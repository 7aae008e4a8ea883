"""The custom op behind the block kernels, with its gradient.

Tensors have at most one batch dimension here. The forward pass keeps each target's largest score
and its softmax denominator, ``[2, B, targets, H]``, and the backward pass recomputes the weights.
"""

from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.attention import plain
from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.gradients import differentiable_gradients
from meshgraph.ops.runtime.memory import all_dense
from meshgraph.ops.runtime.positional_op import CustomOp


def _results(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty((2, *q.shape[:-1]), dtype=torch.float32)


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_index: Tensor,
    bias: Tensor | None,
    keep: Tensor | None,
    scale: float,
    keep_scale: float,
) -> tuple[Tensor, Tensor]:
    pattern, results = find_pattern(edge_index, k.shape[-3], q.shape[-3]), _results(q)
    load_kernels("triton", "block_attention").forward(
        all_dense(q, k, v, bias, keep, *results), pattern, scale, keep_scale
    )
    return results


def _gradients(
    q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor, bias: Tensor | None, *_: Any
) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in (q, k, v, bias) if x is not None]


def _run_backward(
    q: Tensor, k: Tensor, v: Tensor, edge_index: Tensor, bias: Tensor | None, keep: Tensor | None,
    out: Tensor, statistics: Tensor, grad_out: Tensor, scale: float, keep_scale: float,
) -> list[Tensor]:  # fmt: skip
    pattern, grads = (
        find_pattern(edge_index, k.shape[-3], q.shape[-3]),
        _gradients(q, k, v, edge_index, bias),
    )
    tensors = all_dense(q, k, v, bias, keep, out, statistics, grad_out)
    load_kernels("triton", "block_attention").backward(
        tensors[:-1], tensors[-1], grads, pattern, scale, keep_scale
    )
    return grads


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:6], *output)
    ctx.scales = inputs[6:]
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad_out: Tensor, _: Any) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    if torch.is_grad_enabled():
        return differentiable_gradients(
            plain.sparse_attention, (*saved[:6], *ctx.scales), [grad_out]
        )
    grad_q, grad_k, grad_v, *grad_bias = _block_attention_backward(*saved, grad_out, *ctx.scales)
    return grad_q, grad_k, grad_v, None, grad_bias[0] if grad_bias else None, None, None, None


block_attention = CustomOp("block_attention", _forward, _results, _setup, _backward)
_block_attention_backward = CustomOp("block_attention_backward", _run_backward, _gradients)
