"""The neighbourhood sum of a semantic graph convolution, with its gradient."""

from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.backends import load_kernels
from meshgraph.ops.custom import CustomOp, differentiable_gradients, needs_plain_ops
from meshgraph.ops.memory import accumulator_dtype, allocate, dense_rows
from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.plain import semantic as plain


def _results(h: Tensor, logits: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    samples, nodes, _two, channels = h.shape
    return allocate(h, (samples, nodes, channels)), allocate(logits, logits.shape)


def _forward(
    h: Tensor, logits: Tensor, bias: Tensor | None, edge_index: Tensor
) -> tuple[Tensor, Tensor]:
    pattern = find_pattern(edge_index, h.shape[1], h.shape[1])
    out, weights = _results(h, logits)
    bias = None if bias is None else dense_rows(bias)
    load_kernels("cpu", "semantic").forward(
        dense_rows(h), dense_rows(logits), bias, pattern, out, weights
    )
    return out, weights


def _gradients(h: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return allocate(h, h.shape), allocate(weights, weights.shape)


def _run_backward(
    h: Tensor, weights: Tensor, edge_index: Tensor, grad_out: Tensor
) -> tuple[Tensor, Tensor]:
    pattern = find_pattern(edge_index, h.shape[1], h.shape[1])
    grads = _gradients(h, weights)
    load_kernels("cpu", "semantic").backward(
        dense_rows(h), weights, pattern, dense_rows(grad_out), *grads
    )
    return grads


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_out: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    *inputs, weights = ctx.saved_tensors
    if grad_out is None:
        return (None,) * 4
    if torch.is_grad_enabled():
        return differentiable_gradients(plain.semantic_sum, inputs, [grad_out])
    h, _, bias, edge_index = inputs
    grad_bias = None if bias is None else grad_out.sum((0, 1), dtype=bias.dtype)
    return *_semantic_sum_backward(h, weights, edge_index, grad_out), grad_bias, None


_semantic_sum = CustomOp("semantic_sum", _forward, _results, _setup, _backward)
_semantic_sum_backward = CustomOp("semantic_sum_backward", _run_backward, _gradients)


def semantic_sum(h: Tensor, logits: Tensor, bias: Tensor | None, edge_index: Tensor) -> Tensor:
    r"""Sums each node's neighbours with weights that are a softmax of learned logits.

    .. math::
        \mathrm{out}_i = \mathrm{bias} + \sum_{j \to i} \operatorname{softmax}_{j \to i}
        (\mathrm{logits}) \odot h_{j,\,[j \ne i]}

    Args:
        h: ``[B, N, 2, C]``: what each node sends to itself, and what it sends to the others.
        logits: ``[E, C]``, or ``[E, 1]`` for weights that the channels share.
        bias: ``[C]``.
        edge_index: ``[2, E]``, self-loops included.

    Returns:
        ``[B, N, C]``.
    """
    _, _, halves, channels = h.shape
    edges = edge_index.shape[1]
    if halves != 2 or logits.shape not in ((edges, channels), (edges, 1)):
        raise ValueError(
            f"expected h [B, N, 2, C] and logits [{edges}, C or 1], "
            f"got {list(h.shape)} and {list(logits.shape)}"
        )
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"expected a bias of shape [{channels}], got {list(bias.shape)}")
    real = accumulator_dtype(h.dtype)
    logits, bias = logits.to(real), None if bias is None else bias.to(real)
    on_cpu = h.is_cpu and logits.is_cpu and edge_index.is_cpu and (bias is None or bias.is_cpu)
    run = _semantic_sum if on_cpu and not needs_plain_ops() else plain.semantic_sum
    return run(h, logits, bias, edge_index)[0]
