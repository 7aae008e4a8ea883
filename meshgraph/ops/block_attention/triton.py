"""Sparse attention on a GPU by 16 x 16 blocks on tensor cores, as in DeFormer.

A program takes one head of one window of 16 nodes, and walks that window's blocks.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.pattern import AttentionPattern
from meshgraph.ops.pattern.blocks import BLOCK, Blocks
from meshgraph.ops.runtime.backends import is_interpreted
from meshgraph.ops.runtime.gpu.access import LOWEST, address, dropout, load, store, view
from meshgraph.ops.runtime.gpu.launch import launch

_BLOCK = tl.constexpr(BLOCK)
_INTERPRETED = tl.constexpr(is_interpreted())
_PRECISION = tl.constexpr("ieee" if torch.version.hip else "tf32x3")  # as exact as float32


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """A product in the dtype of ``b``, summed in float32."""
    a = a.to(b.dtype)
    if _INTERPRETED:  # NumPy has no bfloat16
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, input_precision=_PRECISION)


@triton.jit
def _window(blocks: tl.tuple, samples: tl.tensor, heads: tl.tensor) -> tl.tuple:
    """This program's sample, head, nodes and range of blocks.

    Hubs take longest and start first. Other windows go a sample at a time, which fits the cache.
    """
    hubs, rows, ptr = blocks[0], blocks[1], blocks[2]
    task = tl.program_id(0) // heads
    others = tl.maximum(tl.num_programs(0) // heads // samples - hubs, 1)
    later = task - hubs * samples
    sample = tl.where(later < 0, task % samples, later // others)
    window = tl.where(later < 0, task // samples, hubs + later % others)
    nodes = tl.load(rows + window * _BLOCK + tl.arange(0, _BLOCK))
    return sample, tl.program_id(0) % heads, nodes, tl.load(ptr + window), tl.load(ptr + window + 1)


@triton.jit
def _block(blocks: tl.tuple, edges: tl.tensor, block: tl.tensor) -> tl.tuple:
    """A block's nodes, which are in use, and its mask and edge numbers by row and column."""
    index = tl.arange(0, _BLOCK)
    slots = block.to(tl.int64) * _BLOCK + index
    bits = tl.load(blocks[4] + slots)
    mask = (bits[None, :] >> index[:, None]) & 1 != 0
    edge = tl.zeros((_BLOCK, _BLOCK), tl.int32)
    if edges is not None:
        edge = tl.load(edges + slots[None, :] * _BLOCK + index[:, None])
    return tl.load(blocks[3] + slots), bits != 0, mask, edge


@triton.jit
def _scores(
    rows: tl.tensor,
    columns: tl.tensor,
    scale: tl.tensor,
    bias: tl.tuple,
    b: tl.tensor,
    edge: tl.tensor,
    head: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    scores = _dot(rows, tl.trans(columns)) * scale
    if bias is not None:
        scores += tl.load(address(bias, b, edge, head), mask, 0.0)
    return tl.where(mask, scores, float("-inf"))


@triton.jit
def _forward(
    blocks: tl.tuple, edges: tl.tensor, samples: tl.tensor, heads: tl.tensor, inputs: tl.tuple,
    bias: tl.tuple, keep: tl.tuple, results: tl.tuple, scale: tl.tensor, keep_scale: tl.tensor,
    C: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    query, key, value = inputs
    out, tops, shares = results
    b, head, nodes, block, end = _window(blocks, samples, heads)
    q = load(query, b, nodes, head, nodes >= 0, C, WIDTH)
    top, total = tl.full((_BLOCK,), LOWEST, tl.float32), tl.zeros((_BLOCK,), tl.float32)
    mixed = tl.zeros((_BLOCK, WIDTH), tl.float32)
    while block < end:
        sources, used, mask, edge = _block(blocks, edges, block)
        k = load(key, b, sources, head, used, C, WIDTH)
        v = load(value, b, sources, head, used, C, WIDTH)
        scores = _scores(q, k, scale, bias, b, edge, head, mask)
        higher = tl.maximum(top, tl.max(scores, 1))
        fade, terms = tl.exp(top - higher), tl.exp(scores - higher[:, None])
        top, total = higher, total * fade + tl.sum(terms, 1)
        terms = dropout(keep, keep_scale, terms, b, edge, head, mask)
        mixed = mixed * fade[:, None] + _dot(terms, v)
        block += 1
    share = 1 / tl.where(total == 0, 1.0, total)
    store(out, b, nodes, head, nodes >= 0, mixed * share[:, None], C, WIDTH)
    tl.store(address(tops, b, nodes, head), top, nodes >= 0)
    tl.store(address(shares, b, nodes, head), share, nodes >= 0)


@triton.jit
def _backward_targets(
    blocks: tl.tuple, edges: tl.tensor, samples: tl.tensor, heads: tl.tensor, inputs: tl.tuple,
    bias: tl.tuple, keep: tl.tuple, results: tl.tuple, scale: tl.tensor, keep_scale: tl.tensor,
    grad_out: tl.tuple, means: tl.tuple, grad_query: tl.tuple, grad_bias: tl.tuple, C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    query, key, value = inputs
    out, tops, shares = results
    b, head, nodes, block, end = _window(blocks, samples, heads)
    real = nodes >= 0
    q, incoming = (
        load(query, b, nodes, head, real, C, WIDTH),
        load(grad_out, b, nodes, head, real, C, WIDTH),
    )
    mean = tl.sum(
        incoming.to(tl.float32) * load(out, b, nodes, head, real, C, WIDTH).to(tl.float32), 1
    )
    tl.store(address(means, b, nodes, head), mean, real)
    top = tl.load(address(tops, b, nodes, head), real, 0.0)
    share = tl.load(address(shares, b, nodes, head), real, 0.0)
    total = tl.zeros((_BLOCK, WIDTH), tl.float32)
    while block < end:
        sources, used, mask, edge = _block(blocks, edges, block)
        k, v = (
            load(key, b, sources, head, used, C, WIDTH),
            load(value, b, sources, head, used, C, WIDTH),
        )
        weights = (
            tl.exp(_scores(q, k, scale, bias, b, edge, head, mask) - top[:, None]) * share[:, None]
        )
        slopes = dropout(keep, keep_scale, _dot(incoming, tl.trans(v)), b, edge, head, mask)
        slopes = weights * (slopes - mean[:, None])
        if grad_bias is not None:
            tl.store(address(grad_bias, b, edge, head), slopes, mask)
        total += _dot(slopes, k)
        block += 1
    store(grad_query, b, nodes, head, nodes >= 0, total * scale, C, WIDTH)


@triton.jit
def _backward_sources(
    blocks: tl.tuple, edges: tl.tensor, samples: tl.tensor, heads: tl.tensor, inputs: tl.tuple,
    bias: tl.tuple, keep: tl.tuple, results: tl.tuple, scale: tl.tensor, keep_scale: tl.tensor,
    grad_out: tl.tuple, means: tl.tuple, grad_key: tl.tuple, grad_value: tl.tuple, C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Rows are sources here, and columns targets."""
    query, key, value = inputs
    b, head, nodes, block, end = _window(blocks, samples, heads)
    k, v = (
        load(key, b, nodes, head, nodes >= 0, C, WIDTH),
        load(value, b, nodes, head, nodes >= 0, C, WIDTH),
    )
    of_key, of_value = tl.zeros((_BLOCK, WIDTH), tl.float32), tl.zeros((_BLOCK, WIDTH), tl.float32)
    while block < end:
        targets, used, mask, edge = _block(blocks, edges, block)
        q, incoming = (
            load(query, b, targets, head, used, C, WIDTH),
            load(grad_out, b, targets, head, used, C, WIDTH),
        )
        top = tl.load(address(results[1], b, targets, head), used, 0.0)
        share = tl.load(address(results[2], b, targets, head), used, 0.0)
        mean = tl.load(address(means, b, targets, head), used, 0.0)
        weights = (
            tl.exp(_scores(k, q, scale, bias, b, edge, head, mask) - top[None, :]) * share[None, :]
        )
        slopes = dropout(keep, keep_scale, _dot(v, tl.trans(incoming)), b, edge, head, mask)
        of_key += _dot(weights * (slopes - mean[None, :]), q)
        of_value += _dot(dropout(keep, keep_scale, weights, b, edge, head, mask), incoming)
        block += 1
    store(grad_key, b, nodes, head, nodes >= 0, of_key * scale, C, WIDTH)
    store(grad_value, b, nodes, head, nodes >= 0, of_value, C, WIDTH)


def _run(kernel: Any, blocks: Blocks, tensors: Sequence[Any], *args: Any) -> None:
    query, key, value, bias, keep, out, statistics = tensors
    *batch, _, heads, channels = query.shape
    samples, width = batch[0] if batch else 1, max(BLOCK, triton.next_power_of_2(channels))
    layout = (blocks.hubs, blocks.rows, blocks.ptr, blocks.columns, blocks.masks)
    edges = None if bias is None and keep is None else blocks.edges
    inputs = (view(query, 4), view(key, 4), view(value, 4))
    results = (view(out, 4), view(statistics[0], 3), view(statistics[1], 3))
    launch(
        kernel, samples * heads * len(blocks.rows), query, layout, edges, samples, heads, inputs,
        view(bias, 3), view(keep, 3), results, *args,
        C=channels, WIDTH=width, num_warps=max(1, width // 32),
    )  # fmt: skip


def forward(
    tensors: Sequence[Any], pattern: AttentionPattern, scale: float, keep_scale: float
) -> None:
    """``tensors`` are the query, key, value, bias and mask, then the two results to fill."""
    _run(_forward, pattern.target_blocks, tensors, scale, keep_scale)


def backward(
    tensors: Sequence[Any],
    grad_out: Tensor,
    grads: Sequence[Tensor],
    pattern: AttentionPattern,
    scale: float,
    keep_scale: float,
) -> None:
    """Fills ``grads``: those of the query, the key, the value and, if there is one, the bias."""
    means, grad_bias = torch.empty_like(tensors[-1][0]), grads[3] if len(grads) > 3 else None
    shared = (tensors, scale, keep_scale, view(grad_out, 4), view(means, 3))
    _run(_backward_targets, pattern.target_blocks, *shared, view(grads[0], 4), view(grad_bias, 3))
    _run(_backward_sources, pattern.source_blocks, *shared, view(grads[1], 4), view(grads[2], 4))
