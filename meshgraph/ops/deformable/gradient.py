"""Deformable attention as a custom op, with its gradient."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.deformable import plain
from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.custom_op import CustomOp
from meshgraph.ops.runtime.gradients import differentiable_gradients
from meshgraph.ops.runtime.memory import all_dense, allocate, dense_rows


class DeformableInputs(NamedTuple):
    """The arguments of ``deformable_attention``, whose docstring gives their shapes."""

    locations: Tensor
    weights: Tensor
    backend: str
    maps: list[Tensor]


class _BackwardInputs(NamedTuple):
    locations: Tensor
    weights: Tensor
    grad_out: Tensor
    backend: str
    maps: list[Tensor]


class _Gradients(NamedTuple):
    locations: Tensor | None
    weights: Tensor | None
    maps: Sequence[Tensor | None]


def _empty_output(inputs: DeformableInputs) -> Tensor:
    samples, queries, heads, _, _ = inputs.weights.shape
    first_map = inputs.maps[0]
    return allocate(first_map, (samples, queries, heads, first_map.shape[-1]))


def _forward(inputs: DeformableInputs) -> Tensor:
    out = _empty_output(inputs)
    load_kernels(inputs.backend, "deformable").forward(
        maps=all_dense(*inputs.maps),
        locations=dense_rows(inputs.locations),
        weights=dense_rows(inputs.weights),
        out=out,
    )
    return out


def _empty_gradients(inputs: _BackwardInputs) -> list[Tensor]:
    """For the locations, the weights and each map. An op cannot return a list within a record."""
    return [allocate(x, x.shape) for x in (inputs.locations, inputs.weights, *inputs.maps)]


def _run_backward(inputs: _BackwardInputs) -> list[Tensor]:
    grads = _empty_gradients(inputs)
    grad_locations, grad_weights, *grad_maps = grads
    load_kernels(inputs.backend, "deformable").backward(
        maps=all_dense(*inputs.maps),
        locations=dense_rows(inputs.locations),
        weights=dense_rows(inputs.weights),
        grad_out=dense_rows(inputs.grad_out),
        grad_maps=grad_maps,
        grad_locations=grad_locations,
        grad_weights=grad_weights,
    )
    return grads


def _setup(ctx: Any, inputs: DeformableInputs, out: Tensor) -> None:
    ctx.backend = inputs.backend
    ctx.save_for_backward(inputs.locations, inputs.weights, *inputs.maps)


def _twin(locations: Tensor, weights: Tensor, *maps: Tensor) -> list[Tensor]:
    return [plain.deformable_attention(maps, locations, weights)]


def _backward(ctx: Any, grad_out: Tensor) -> _Gradients:
    locations, weights, *maps = ctx.saved_tensors
    grads: Sequence[Tensor | None]
    if torch.is_grad_enabled():  # create_graph=True
        grads = differentiable_gradients(_twin, (locations, weights, *maps), [grad_out])
    else:
        grads = _kernel_gradients(_BackwardInputs(locations, weights, grad_out, ctx.backend, maps))
    grad_locations, grad_weights, *grad_maps = grads
    return _Gradients(grad_locations, grad_weights, grad_maps)


fused_deformable_attention = CustomOp(
    "deformable_attention", _forward, _empty_output, _setup, _backward
)
_kernel_gradients = CustomOp("deformable_attention_backward", _run_backward, _empty_gradients)
