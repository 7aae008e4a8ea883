"""The custom op behind the block kernels, with its gradient.

The forward pass keeps two numbers for each softmax, from which the backward pass recomputes the
weights.
"""

from typing import Any

import torch

from meshgraph.ops.attention.gradient import InputGradients, twin_gradients
from meshgraph.ops.attention.records import Inputs, with_dense_rows
from meshgraph.ops.block_attention.records import (
    BlockBackwardInputs,
    BlockGradients,
    BlockInputs,
    BlockResults,
)
from meshgraph.ops.pattern import find_pattern
from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.custom_op import CustomOp
from meshgraph.ops.runtime.gradients import save_record, saved_record

# The tensors that the kernels read.
_FORWARD_READS = ("query", "key", "value", "bias", "keep")
_BACKWARD_READS = (*_FORWARD_READS, "out", "statistics", "grad_out")


def _empty_results(inputs: BlockInputs) -> BlockResults:
    query = inputs.query
    return BlockResults(
        out=query.new_empty(query.shape),
        statistics=query.new_empty((2, *query.shape[:-1]), dtype=torch.float32),
    )


def _forward(inputs: BlockInputs) -> BlockResults:
    pattern = find_pattern(inputs.edge_index, inputs.key.shape[-3], inputs.query.shape[-3])
    results = _empty_results(inputs)
    inputs = with_dense_rows(inputs, _FORWARD_READS)
    load_kernels("triton", "block_attention").forward(inputs, pattern, results)
    return results


def _empty_gradients(inputs: BlockBackwardInputs) -> BlockGradients:
    bias = inputs.bias
    return BlockGradients(
        query=inputs.query.new_empty(inputs.query.shape),
        key=inputs.key.new_empty(inputs.key.shape),
        value=inputs.value.new_empty(inputs.value.shape),
        bias=inputs.query.new_empty(0) if bias is None else bias.new_empty(bias.shape),
    )


def _run_backward(inputs: BlockBackwardInputs) -> BlockGradients:
    pattern = find_pattern(inputs.edge_index, inputs.key.shape[-3], inputs.query.shape[-3])
    grads = _empty_gradients(inputs)
    inputs = with_dense_rows(inputs, _BACKWARD_READS)
    load_kernels("triton", "block_attention").backward(inputs, pattern, grads)
    return grads


def _setup(ctx: Any, inputs: BlockInputs, results: BlockResults) -> None:
    save_record(ctx, BlockBackwardInputs(*inputs, *results))
    ctx.mark_non_differentiable(results.statistics)


def _backward(ctx: Any, grad: BlockResults) -> InputGradients:
    inputs: BlockBackwardInputs = saved_record(ctx)
    if torch.is_grad_enabled():  # create_graph=True
        twin_inputs = Inputs(
            inputs.query,
            inputs.key,
            inputs.value,
            inputs.edge_index,
            bias=inputs.bias,
            keep=inputs.keep,
            factor=inputs.scale,
            keep_scale=inputs.keep_scale,
        )
        return twin_gradients(twin_inputs, grad.out, grad_weights=None)

    grads = _block_attention_backward(inputs._replace(grad_out=grad.out))
    grad_bias = None if inputs.bias is None else grads.bias
    return InputGradients(grads.query, grads.key, grads.value, grad_bias)


block_attention = CustomOp("block_attention", _forward, _empty_results, _setup, _backward)
_block_attention_backward = CustomOp("block_attention_backward", _run_backward, _empty_gradients)
