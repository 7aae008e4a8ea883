"""Groups edges by one of their ends in linear time, which a new graph at every step needs."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.runtime.cpu.array import Array
from meshgraph.ops.runtime.cpu.kernel import Kernel

type Index = Any
type Ends = Any

_TILE_COST = 256  # edges and nodes in a task; its scores stay in the first-level cache


def _sort(
    task: int,
    thread: int,
    rows: Ends,
    columns: Ends,
    ptr: Index,
    neighbour: Index,
    edge: Index,
    tiles: Index,
    summary: Index,
    num_rows: int,
    num_edges: int,
) -> None:
    for row in range(num_rows + 1):
        ptr[row] = 0
    for e in range(num_edges):
        ptr[rows[e] + 1] += 1
    # Each row's first slot goes one place to the right, where filling the row turns it into its
    # end.
    total, count, largest, tile_start, next_tile = 0, 0, 0, 0, 0
    for row in range(num_rows):
        if total + row >= next_tile:
            tiles[count], count, tile_start, next_tile = (
                row,
                count + 1,
                total,
                total + row + _TILE_COST,
            )
        total, ptr[row + 1] = total + ptr[row + 1], total
        largest = max(largest, total - tile_start)
    tiles[count], summary[0], summary[1] = num_rows, count, largest
    for e in range(num_edges):
        slot = ptr[rows[e] + 1]
        neighbour[slot], edge[slot], ptr[rows[e] + 1] = columns[e], e, slot + 1


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_sort, Ends=Array(torch.int64, 1))


def sort_edges(
    rows: Tensor, columns: Tensor, num_rows: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, int]:
    """The fields of an ``Adjacency``, from contiguous int64 ends."""
    count = len(rows)
    sizes = (num_rows + 1, count, count, (num_rows + count) // _TILE_COST + 2, 2)
    ptr, neighbour, edge, tiles, summary = (
        rows.new_empty(size, dtype=torch.int32) for size in sizes
    )
    _kernel()(1, 1, rows, columns, ptr, neighbour, edge, tiles, summary, num_rows, count)
    num_tiles, largest = summary.tolist()
    return ptr, neighbour, edge, tiles[: num_tiles + 1], largest
