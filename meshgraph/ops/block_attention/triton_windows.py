"""How a program of the block kernels walks its share of a graph.

A program takes one head of one window of 16 nodes, in one sample, and walks that window's blocks.
The window's nodes are a block's rows, and 16 of their neighbours are its columns.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.pattern import blocks
from meshgraph.ops.runtime.gpu import access
from meshgraph.ops.runtime.gpu.access import Place

BLOCK = tl.constexpr(blocks.BLOCK)


class Windows(NamedTuple):
    """The fields of a ``Blocks``, and the batch and heads that it is walked for."""

    hubs: int
    """The number of windows that hold only a hub (a node of high degree)."""
    rows: Tensor
    ptr: Tensor
    columns: Tensor
    masks: Tensor
    edges: Tensor | None
    """``None`` if nothing is looked up by edge."""
    samples: int
    heads: int


@triton.jit
def assign(windows: Windows) -> tl.tuple:
    """The place of this program's 16 nodes, its first block, and the end of its blocks.

    Hubs take longest and start first. Other windows go a sample at a time, which fits the cache.
    """
    task = tl.program_id(0) // windows.heads
    num_windows = tl.num_programs(0) // windows.heads // windows.samples
    other_windows = tl.maximum(num_windows - windows.hubs, 1)
    other_task = task - windows.hubs * windows.samples
    is_hub = other_task < 0
    sample = tl.where(is_hub, task % windows.samples, other_task // other_windows)
    window = tl.where(is_hub, task // windows.samples, windows.hubs + other_task % other_windows)

    nodes = tl.load(windows.rows + window * BLOCK + tl.arange(0, BLOCK))
    head = tl.program_id(0) % windows.heads
    first = tl.load(windows.ptr + window)
    end = tl.load(windows.ptr + window + 1)
    return Place(sample, nodes, head, nodes >= 0), first, end


@triton.jit
def read_block(windows: Windows, own: Place, block: tl.tensor) -> tl.tuple:
    """The places of a block's 16 neighbours, and of its 16 x 16 possible edges."""
    index = tl.arange(0, BLOCK)
    slots = block.to(tl.int64) * BLOCK + index
    row_bits = tl.load(windows.masks + slots)
    has_edge = ((row_bits[None, :] >> index[:, None]) & 1) != 0
    edge = tl.zeros((BLOCK, BLOCK), tl.int32)
    if windows.edges is not None:
        edge = tl.load(windows.edges + slots[None, :] * BLOCK + index[:, None])

    neighbours = Place(own.sample, tl.load(windows.columns + slots), own.head, row_bits != 0)
    return neighbours, Place(own.sample, edge, own.head, has_edge)


@triton.jit
def load_rows(tensor: tl.tuple, at: Place, C: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """``[16, WIDTH]`` in the tensor's own dtype: each node's ``C`` channels, zero-padded."""
    return access.load(tensor, at.sample, at.row, at.head, at.mask, C, WIDTH)


@triton.jit
def store_rows(
    tensor: tl.tuple, at: Place, values: tl.tensor, C: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    access.store(tensor, at.sample, at.row, at.head, at.mask, values, C, WIDTH)
