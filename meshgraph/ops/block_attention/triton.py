"""Sparse attention on a GPU by 16 x 16 blocks, as in DeFormer: launches the kernels."""

import triton
from torch import Tensor

from meshgraph.ops.block_attention.records import (
    BlockBackwardInputs,
    BlockGradients,
    BlockInputs,
    BlockResults,
)
from meshgraph.ops.block_attention.triton_kernels import (
    GradientViews,
    InputViews,
    ResultViews,
    attend,
    differentiate_sources,
    differentiate_targets,
)
from meshgraph.ops.block_attention.triton_windows import Windows
from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.pattern.blocks import BLOCK, Blocks
from meshgraph.ops.runtime.gpu.access import with_strides
from meshgraph.ops.runtime.gpu.launch import launch

_CHANNELS_PER_WARP = 32


def _input_views(inputs: BlockInputs | BlockBackwardInputs) -> InputViews:
    return InputViews(
        query=with_strides(inputs.query, rank=4),
        key=with_strides(inputs.key, rank=4),
        value=with_strides(inputs.value, rank=4),
        bias=with_strides(inputs.bias, rank=3),
        keep=with_strides(inputs.keep, rank=3),
        scale=inputs.scale,
        keep_scale=inputs.keep_scale,
    )


def _result_views(out: Tensor, statistics: Tensor) -> ResultViews:
    max_score, normalizer = statistics.unbind()
    return ResultViews(
        out=with_strides(out, rank=4),
        top=with_strides(max_score, rank=3),
        normalizer=with_strides(normalizer, rank=3),
    )


def _run(
    kernel: triton.JITFunction,
    blocks: Blocks,
    inputs: BlockInputs | BlockBackwardInputs,
    *views: InputViews | ResultViews | GradientViews,
) -> None:
    """Runs a program for each head of each window of each sample."""
    *batch, _, heads, channels = inputs.query.shape
    samples = batch[0] if batch else 1
    needs_edge_ids = inputs.bias is not None or inputs.keep is not None
    windows = Windows(
        hubs=blocks.hubs,
        rows=blocks.rows,
        ptr=blocks.ptr,
        columns=blocks.columns,
        masks=blocks.masks,
        edges=blocks.edges if needs_edge_ids else None,
        samples=samples,
        heads=heads,
    )
    programs = samples * heads * len(blocks.rows)
    width = max(BLOCK, triton.next_power_of_2(channels))
    warps = max(1, width // _CHANNELS_PER_WARP)
    launch(
        kernel, programs, inputs.query, windows, *views, C=channels, WIDTH=width, num_warps=warps
    )


def forward(inputs: BlockInputs, pattern: AttentionPattern, results: BlockResults) -> None:
    """Fills ``results``."""
    result_views = _result_views(results.out, results.statistics)
    _run(attend, pattern.target_blocks, inputs, _input_views(inputs), result_views)


def backward(inputs: BlockBackwardInputs, pattern: AttentionPattern, grads: BlockGradients) -> None:
    """Fills ``grads``."""
    # For each target, the weighted mean of its weights' gradients: FlashAttention's delta.
    means = inputs.statistics.new_empty(inputs.query.shape[:-1])
    gradient_views = GradientViews(
        out=with_strides(inputs.grad_out, rank=4),
        means=with_strides(means, rank=3),
        query=with_strides(grads.query, rank=4),
        key=with_strides(grads.key, rank=4),
        value=with_strides(grads.value, rank=4),
        bias=None if inputs.bias is None else with_strides(grads.bias, rank=3),
    )
    views = (_input_views(inputs), _result_views(inputs.out, inputs.statistics), gradient_views)
    _run(differentiate_targets, pattern.target_blocks, inputs, *views)
    _run(differentiate_sources, pattern.source_blocks, inputs, *views)
