"""The semantic graph convolution as a custom op, with its gradient."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.custom_op import CustomOp
from meshgraph.ops.runtime.gradients import differentiable_gradients
from meshgraph.ops.runtime.memory import allocate, dense_rows
from meshgraph.ops.semantic import plain


class SemanticInputs(NamedTuple):
    """The arguments of ``semantic_conv``, whose docstring gives their shapes."""

    x: Tensor
    weight: Tensor
    logits: Tensor
    bias: Tensor | None
    edge_index: Tensor


class _Result(NamedTuple):
    """The output, and what the backward pass reuses."""

    out: Tensor
    projections: Tensor
    """``[B, N, 2, C]``: what each node sends to itself, and to its neighbours."""
    edge_weights: Tensor
    """The softmax of the logits."""


class _BackwardInputs(NamedTuple):
    x: Tensor
    weight: Tensor
    projections: Tensor
    edge_weights: Tensor
    edge_index: Tensor
    grad_out: Tensor
    needs_grad_x: bool


class _KernelGradients(NamedTuple):
    x: Tensor
    """Empty unless it is needed."""
    weight: Tensor
    logits: Tensor


class _Gradients(NamedTuple):
    x: Tensor | None = None
    weight: Tensor | None = None
    logits: Tensor | None = None
    bias: Tensor | None = None


def _forward(inputs: SemanticInputs) -> _Result:
    x, weight, logits, bias, edge_index = inputs
    batch_size, num_nodes, _ = x.shape
    channels = weight.shape[2]
    pattern = find_pattern(edge_index, num_nodes, num_nodes)

    projections = load_kernels("cpu", "linear").matmul(x.flatten(0, 1), weight.flatten(1), None)
    projections = projections.view(batch_size, num_nodes, 2, channels)

    out = allocate(x, (batch_size, num_nodes, channels))
    edge_weights = allocate(logits, logits.shape)
    if bias is not None:
        bias = dense_rows(bias)
    kernels = load_kernels("cpu", "semantic")
    kernels.forward(projections, dense_rows(logits), bias, pattern, out, edge_weights)
    return _Result(out, projections, edge_weights)


def _fake_forward(inputs: SemanticInputs) -> _Result:
    batch_size, num_nodes, _ = inputs.x.shape
    channels = inputs.weight.shape[2]
    return _Result(
        out=inputs.x.new_empty(batch_size, num_nodes, channels),
        projections=inputs.x.new_empty(batch_size, num_nodes, 2, channels),
        edge_weights=inputs.logits.new_empty(inputs.logits.shape),
    )


def _run_backward(inputs: _BackwardInputs) -> _KernelGradients:
    x, weight, projections, edge_weights, edge_index, grad_out, needs_grad_x = inputs
    _, num_nodes, in_channels = x.shape

    grad_projections = allocate(projections, projections.shape)
    grad_logits = allocate(edge_weights, edge_weights.shape)
    load_kernels("cpu", "semantic").backward(
        projections=dense_rows(projections),
        weights=dense_rows(edge_weights),
        pattern=find_pattern(edge_index, num_nodes, num_nodes),
        grad_out=dense_rows(grad_out),
        grad_projections=grad_projections,
        grad_logits=grad_logits,
    )

    matmul = load_kernels("cpu", "linear").matmul
    grad_projections = grad_projections.view(-1, 2 * weight.shape[2])
    grad_weight = matmul(x.flatten(0, 1).T, grad_projections, bias=None).view(weight.shape)
    if needs_grad_x:
        grad_x = matmul(grad_projections, weight.flatten(1).T, bias=None).view(x.shape)
    else:
        grad_x = x.new_empty(0, num_nodes, in_channels)
    return _KernelGradients(grad_x, grad_weight, grad_logits)


def _fake_backward(inputs: _BackwardInputs) -> _KernelGradients:
    batch_size, num_nodes, in_channels = inputs.x.shape
    return _KernelGradients(
        x=inputs.x.new_empty(batch_size if inputs.needs_grad_x else 0, num_nodes, in_channels),
        weight=inputs.weight.new_empty(inputs.weight.shape),
        logits=inputs.edge_weights.new_empty(inputs.edge_weights.shape),
    )


def _setup(ctx: Any, inputs: SemanticInputs, result: _Result) -> None:
    ctx.save_for_backward(*inputs, result.projections, result.edge_weights)
    ctx.mark_non_differentiable(result.projections, result.edge_weights)
    ctx.set_materialize_grads(False)


def _twin(*inputs: Any) -> list[Tensor]:
    return [plain.semantic_conv(*inputs)]


def _backward(ctx: Any, grad: _Result) -> tuple[Any, ...]:
    *inputs, projections, edge_weights = ctx.saved_tensors
    if grad.out is None:
        return _Gradients()
    if torch.is_grad_enabled():
        return SemanticInputs._make(differentiable_gradients(_twin, inputs, [grad.out]))

    x, weight, _, bias, edge_index = inputs
    needs_grad_x = ctx.needs_input_grad[0]
    grads = _kernel_gradients(
        _BackwardInputs(x, weight, projections, edge_weights, edge_index, grad.out, needs_grad_x)
    )
    grad_x = grads.x if needs_grad_x else None
    grad_bias = None if bias is None else grad.out.sum((0, 1), dtype=bias.dtype)
    return _Gradients(grad_x, grads.weight, grads.logits, grad_bias)


fused_semantic_conv = CustomOp("semantic_conv", _forward, _fake_forward, _setup, _backward)
_kernel_gradients = CustomOp("semantic_conv_backward", _run_backward, _fake_backward)
