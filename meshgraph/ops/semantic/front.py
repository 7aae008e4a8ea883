"""A semantic graph convolution as one op, with its gradient."""

from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.gradients import differentiable_gradients
from meshgraph.ops.runtime.memory import accumulator_dtype, all_dense, allocate
from meshgraph.ops.runtime.modes import autocast_dtype, needs_plain_ops
from meshgraph.ops.runtime.positional_op import CustomOp
from meshgraph.ops.semantic import plain


def _fake_results(x: Tensor, weight: Tensor, logits: Tensor, *_: Any) -> tuple[Tensor, ...]:
    shape = (*x.shape[:2], *weight.shape[1:])
    return x.new_empty((*shape[:2], shape[3])), x.new_empty(shape), logits.new_empty(logits.shape)


def _forward(
    x: Tensor, weight: Tensor, logits: Tensor, bias: Tensor | None, edge_index: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, each node's two projections, and the edge weights."""
    (samples, nodes, _), channels = x.shape, weight.shape[2]
    pattern = find_pattern(edge_index, nodes, nodes)
    h = load_kernels("cpu", "linear").matmul(x.flatten(0, 1), weight.flatten(1), None)
    h = h.view(samples, nodes, 2, channels)
    out, weights = allocate(x, (samples, nodes, channels)), allocate(logits, logits.shape)
    load_kernels("cpu", "semantic").forward(h, *all_dense(logits, bias), pattern, out, weights)
    return out, h, weights


def _fake_gradients(x: Tensor, weight: Tensor, h: Tensor, weights: Tensor, *rest: Any) -> Any:
    return tuple(t.new_empty(t.shape) for t in (x if rest[-1] else x[:0], weight, weights))


def _run_backward(
    x: Tensor,
    weight: Tensor,
    h: Tensor,
    weights: Tensor,
    edge_index: Tensor,
    grad_out: Tensor,
    of_input: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    pattern, matmul = (
        find_pattern(edge_index, x.shape[1], x.shape[1]),
        load_kernels("cpu", "linear").matmul,
    )
    grad_h, grad_logits = allocate(h, h.shape), allocate(weights, weights.shape)
    h, weights, grad_out = all_dense(h, weights, grad_out)
    load_kernels("cpu", "semantic").backward(h, weights, pattern, grad_out, grad_h, grad_logits)
    grad_h = grad_h.view(-1, 2 * weight.shape[2])
    grad_weight = matmul(x.flatten(0, 1).T, grad_h, None).view(weight.shape)
    if not of_input:
        return x.new_empty((0, *x.shape[1:])), grad_weight, grad_logits
    return matmul(grad_h, weight.flatten(1).T, None).view(x.shape), grad_weight, grad_logits


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_out: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    *inputs, h, weights = ctx.saved_tensors
    if grad_out is None:
        return (None,) * 5
    if torch.is_grad_enabled():
        return differentiable_gradients(plain.semantic_conv, inputs, [grad_out])
    (x, weight, _logits, bias, edge_index), of_input = inputs, ctx.needs_input_grad[0]
    grad_x, *grads = _semantic_conv_backward(x, weight, h, weights, edge_index, grad_out, of_input)
    grad_bias = None if bias is None else grad_out.sum((0, 1), dtype=bias.dtype)
    return grad_x if of_input else None, *grads, grad_bias, None


_semantic_conv = CustomOp("semantic_conv", _forward, _fake_results, _setup, _backward)
_semantic_conv_backward = CustomOp("semantic_conv_backward", _run_backward, _fake_gradients)


def semantic_conv(
    x: Tensor, weight: Tensor, logits: Tensor, bias: Tensor | None, edge_index: Tensor
) -> Tensor:
    r"""Sums each node's projected neighbours with weights that are a softmax of learned logits.

    .. math::
        \mathrm{out}_i = \mathrm{bias} + \sum_{j \to i} \operatorname{softmax}_{j \to i}
        (\mathrm{logits}) \odot x_j W_{[j \ne i]}

    Args:
        x: ``[B, N, F]``.
        weight: ``[F, 2, C]``: the matrix for a node itself, and that for its neighbours.
        logits: ``[E, C]``, or ``[E, 1]`` for weights that the channels share.
        bias: ``[C]``.
        edge_index: ``[2, E]``, self-loops included.

    Returns:
        ``[B, N, C]``.
    """
    if low := autocast_dtype(x):
        x, weight = x.to(low), weight.to(low)
    if x.dtype != weight.dtype:
        raise TypeError(f"the features are {x.dtype}, but the layer's weights are {weight.dtype}")
    (inputs, halves, channels), edges = weight.shape, edge_index.shape[1]
    if (inputs, halves) != (x.shape[2], 2) or logits.shape not in ((edges, channels), (edges, 1)):
        raise ValueError(
            f"expected weight [{x.shape[2]}, 2, C] and logits [{edges}, C or 1], "
            f"got {list(weight.shape)} and {list(logits.shape)}"
        )
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"expected a bias of shape [{channels}], got {list(bias.shape)}")
    real = accumulator_dtype(x.dtype)
    logits, bias = logits.to(real), None if bias is None else bias.to(real)
    on_cpu = x.is_cpu and weight.is_cpu and logits.is_cpu and edge_index.is_cpu
    fused = on_cpu and (bias is None or bias.is_cpu) and not needs_plain_ops()
    return (_semantic_conv if fused else plain.semantic_conv)(x, weight, logits, bias, edge_index)[
        0
    ]
