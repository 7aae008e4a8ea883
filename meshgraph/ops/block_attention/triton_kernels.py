"""The kernels that attend by blocks on tensor cores, with an online softmax and no atomics.

The backward pass recomputes the scores, over targets and then over sources. ``C`` is the number
of channels of a head, and ``WIDTH`` the power of two that it is padded to.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from meshgraph.ops.block_attention.triton_windows import (
    BLOCK,
    Windows,
    assign,
    load_rows,
    read_block,
    store_rows,
)
from meshgraph.ops.runtime.backends import is_interpreted
from meshgraph.ops.runtime.gpu.access import (
    LOWEST,
    Place,
    View,
    dropout,
    load_scalars,
    store_scalars,
)

_INTERPRETED = tl.constexpr(is_interpreted())
_PRECISION = tl.constexpr("ieee" if torch.version.hip else "tf32x3")  # as exact as float32


class InputViews(NamedTuple):
    """What every pass reads."""

    query: View
    key: View
    value: View
    bias: View | None
    keep: View | None
    scale: float
    keep_scale: float
    end: None = None
    """Unused. It works around a Triton bug: see ``View``."""


class ResultViews(NamedTuple):
    """What the forward pass writes, and the backward passes read."""

    out: View
    top: View
    """Each target's highest score."""
    normalizer: View
    """One over its softmax's denominator."""


class GradientViews(NamedTuple):
    """The backward passes read the gradient of the output, and write the others."""

    out: View
    means: View
    """For each target, the weighted mean of its weights' gradients."""
    query: View
    key: View
    value: View
    bias: View | None


@triton.jit
def _matmul(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """A product in the dtype of ``right``, summed in float32."""
    left = left.to(right.dtype)
    if _INTERPRETED:  # Triton's interpreter runs on NumPy, which has no bfloat16
        left = left.to(tl.float32)
        right = right.to(tl.float32)
    return tl.dot(left, right, input_precision=_PRECISION)


@triton.jit
def _scores(inputs: InputViews, rows: tl.tensor, columns: tl.tensor, edges: Place) -> tl.tensor:
    """``[16, 16]``, and -inf where there is no edge."""
    scores = _matmul(rows, tl.trans(columns)) * inputs.scale
    if inputs.bias is not None:
        scores += load_scalars(inputs.bias, edges)
    return tl.where(edges.mask, scores, float("-inf"))


@triton.jit
def attend(
    windows: Windows,
    inputs: InputViews,
    results: ResultViews,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Fills ``results`` for a window of targets."""
    targets, block, end = assign(windows)
    query = load_rows(inputs.query, targets, C, WIDTH)

    # Both sums are relative to the highest score so far, and are rescaled when that rises.
    max_score = tl.full((BLOCK,), LOWEST, tl.float32)
    weight_sum = tl.zeros((BLOCK,), tl.float32)
    value_sum = tl.zeros((BLOCK, WIDTH), tl.float32)
    while block < end:
        sources, edges = read_block(windows, targets, block)
        key = load_rows(inputs.key, sources, C, WIDTH)
        value = load_rows(inputs.value, sources, C, WIDTH)
        scores = _scores(inputs, query, key, edges)

        new_max = tl.maximum(max_score, tl.max(scores, 1))
        rescale = tl.exp(max_score - new_max)
        weights = tl.exp(scores - new_max[:, None])
        max_score = new_max
        weight_sum = weight_sum * rescale + tl.sum(weights, 1)
        applied = dropout(inputs, weights, edges)
        value_sum = value_sum * rescale[:, None] + _matmul(applied, value)
        block += 1

    normalizer = 1 / tl.where(weight_sum == 0, 1.0, weight_sum)
    store_rows(results.out, targets, value_sum * normalizer[:, None], C, WIDTH)
    store_scalars(results.top, targets, max_score)
    store_scalars(results.normalizer, targets, normalizer)


@triton.jit
def differentiate_targets(
    windows: Windows,
    inputs: InputViews,
    results: ResultViews,
    grads: GradientViews,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The gradients of the queries and the bias, and the means that the other pass needs."""
    targets, block, end = assign(windows)
    query = load_rows(inputs.query, targets, C, WIDTH)
    grad_out = load_rows(grads.out, targets, C, WIDTH)
    out = load_rows(results.out, targets, C, WIDTH)
    mean = tl.sum(grad_out.to(tl.float32) * out.to(tl.float32), 1)
    store_scalars(grads.means, targets, mean)
    max_score = load_scalars(results.top, targets)
    normalizer = load_scalars(results.normalizer, targets)

    grad_query = tl.zeros((BLOCK, WIDTH), tl.float32)
    while block < end:
        sources, edges = read_block(windows, targets, block)
        key = load_rows(inputs.key, sources, C, WIDTH)
        value = load_rows(inputs.value, sources, C, WIDTH)
        scores = _scores(inputs, query, key, edges)
        weights = tl.exp(scores - max_score[:, None]) * normalizer[:, None]

        grad_weights = dropout(inputs, _matmul(grad_out, tl.trans(value)), edges)
        grad_scores = weights * (grad_weights - mean[:, None])
        if grads.bias is not None:
            store_scalars(grads.bias, edges, grad_scores)
        grad_query += _matmul(grad_scores, key)
        block += 1

    store_rows(grads.query, targets, grad_query * inputs.scale, C, WIDTH)


@triton.jit
def differentiate_sources(
    windows: Windows,
    inputs: InputViews,
    results: ResultViews,
    grads: GradientViews,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The gradients of the keys and the values. Rows are sources here, and columns targets."""
    sources, block, end = assign(windows)
    key = load_rows(inputs.key, sources, C, WIDTH)
    value = load_rows(inputs.value, sources, C, WIDTH)

    grad_key = tl.zeros((BLOCK, WIDTH), tl.float32)
    grad_value = tl.zeros((BLOCK, WIDTH), tl.float32)
    while block < end:
        targets, edges = read_block(windows, sources, block)
        query = load_rows(inputs.query, targets, C, WIDTH)
        grad_out = load_rows(grads.out, targets, C, WIDTH)
        max_score = load_scalars(results.top, targets)
        normalizer = load_scalars(results.normalizer, targets)
        mean = load_scalars(grads.means, targets)
        scores = _scores(inputs, key, query, edges)
        weights = tl.exp(scores - max_score[None, :]) * normalizer[None, :]

        grad_weights = dropout(inputs, _matmul(value, tl.trans(grad_out)), edges)
        grad_scores = weights * (grad_weights - mean[None, :])
        grad_key += _matmul(grad_scores, query)
        grad_value += _matmul(dropout(inputs, weights, edges), grad_out)
        block += 1

    store_rows(grads.key, sources, grad_key * inputs.scale, C, WIDTH)
    store_rows(grads.value, sources, grad_value, C, WIDTH)
