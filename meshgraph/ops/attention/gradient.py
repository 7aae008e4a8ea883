"""The custom op behind the kernels that walk edge lists, with its gradient."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.attention import plain
from meshgraph.ops.attention.records import (
    BackwardInputs,
    Gradients,
    Inputs,
    Results,
    tensors_and_options,
    with_dense_rows,
)
from meshgraph.ops.attention.scores import DOT, GAT
from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.custom_op import CustomOp
from meshgraph.ops.runtime.gradients import differentiable_gradients
from meshgraph.ops.runtime.memory import accumulator_dtype, allocate

# The tensors that the kernels read.
_FORWARD_READS = ("query", "key", "value", "bias", "keep", "vectors", "edge_features")
_BACKWARD_READS = (*_FORWARD_READS, "saved", "grad_out", "grad_weights")


class InputGradients(NamedTuple):
    """What autograd is given: ``None`` for an input that has no gradient of its own."""

    query: Tensor | None
    key: Tensor | None
    value: Tensor | None
    bias: Tensor | None
    vectors: Tensor | None = None
    edge_features: Tensor | None = None


def _empty_results(inputs: Inputs) -> Results:
    query = inputs.query
    *batch, num_targets, heads, _ = query.shape
    saves_weights = inputs.for_backward and inputs.backend == "cpu"
    saves_statistics = inputs.for_backward and inputs.backend != "cpu"

    num_edges = inputs.edge_index.shape[1] if inputs.return_weights or saves_weights else 0
    weights = allocate(query, (*batch, num_edges, heads), accumulator_dtype(query.dtype))
    num_statistics = 0
    if saves_statistics:
        # The maximum score, the normalizer and, for GAT, the query's term of the scores.
        num_statistics = 3 if inputs.kind == GAT else 2
    statistics = weights.new_empty(size=(*batch, num_targets, heads, num_statistics))
    return Results(allocate(query, query.shape), weights, statistics)


def _forward(inputs: Inputs) -> Results:
    pattern = find_pattern(inputs.edge_index, inputs.key.shape[-3], inputs.query.shape[-3])
    results = _empty_results(inputs)
    inputs = with_dense_rows(inputs, _FORWARD_READS)
    load_kernels(inputs.backend, "attention").forward(inputs, pattern, results)
    return results


def _empty_gradients(inputs: BackwardInputs) -> Gradients:
    def empty_grad(tensor: Tensor | None) -> Tensor:
        return (
            inputs.query.new_empty(size=(0,)) if tensor is None else allocate(tensor, tensor.shape)
        )

    return Gradients(
        query=empty_grad(None if inputs.query_is_value else inputs.query),
        key=empty_grad(inputs.key if inputs.kind == DOT else None),
        value=empty_grad(inputs.value),
        bias=empty_grad(inputs.saved if inputs.backend == "cpu" else inputs.bias),
        vectors=empty_grad(inputs.vectors),
        edge_features=empty_grad(inputs.edge_features),
    )


def _run_backward(inputs: BackwardInputs) -> Gradients:
    pattern = find_pattern(inputs.edge_index, inputs.key.shape[-3], inputs.query.shape[-3])
    grads = _empty_gradients(inputs)
    inputs = with_dense_rows(inputs, _BACKWARD_READS)
    load_kernels(inputs.backend, "attention").backward(inputs, pattern, grads)
    return grads


def _saved_result(results: Results, backend: str) -> Tensor:
    return results.weights if backend == "cpu" else results.statistics


def _setup(ctx: Any, inputs: Inputs, results: Results) -> None:
    tensors, ctx.options = tensors_and_options(inputs)
    ctx.save_for_backward(*tensors, _saved_result(results, inputs.backend))
    ctx.mark_non_differentiable(results.statistics)
    ctx.set_materialize_grads(False)


def twin_gradients(inputs: Inputs, grad_out: Tensor, grad_weights: Tensor | None) -> InputGradients:
    """Gradients through the plain PyTorch version, which can be differentiated again."""

    def twin(*fields: Any) -> tuple[Tensor, Tensor]:
        return plain.sparse_attention(Inputs(*fields))

    field_grads = differentiable_gradients(twin, inputs, (grad_out, grad_weights))
    by_name = dict(zip(Inputs._fields, field_grads, strict=True))
    return InputGradients(*[by_name[name] for name in InputGradients._fields])


def _backward(ctx: Any, grad: Results) -> InputGradients:
    *tensors, saved = ctx.saved_tensors
    inputs = Inputs(*tensors, *ctx.options)
    grad_out = torch.zeros_like(inputs.query) if grad.out is None else grad.out
    grad_weights = grad.weights if inputs.return_weights else None
    if torch.is_grad_enabled():  # create_graph=True
        return twin_gradients(inputs, grad_out, grad_weights)

    if not inputs.for_backward:  # the call expected no backward pass, so it saved nothing
        rerun_inputs = inputs._replace(return_weights=False, for_backward=True)
        saved = _saved_result(edge_attention(rerun_inputs), inputs.backend)

    grads = _edge_attention_backward(BackwardInputs(*inputs, saved, grad_out, grad_weights))
    return InputGradients(
        query=None if inputs.query_is_value else grads.query,
        key=grads.key if inputs.kind == DOT else None,
        value=grads.value,
        bias=None if inputs.bias is None else grads.bias,
        vectors=None if inputs.vectors is None else grads.vectors,
        edge_features=None if inputs.edge_features is None else grads.edge_features,
    )


edge_attention = CustomOp("sparse_attention", _forward, _empty_results, _setup, _backward)
_edge_attention_backward = CustomOp("sparse_attention_backward", _run_backward, _empty_gradients)
