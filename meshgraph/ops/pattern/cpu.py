"""Groups edges by one of their ends in linear time, since a graph may be new at every step."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.runtime.cpu.array import Array
from meshgraph.ops.runtime.cpu.kernel import Kernel

type Index = Any  # int32
type Ends = Any  # [E], int64

_TILE_COST = 256  # edges and nodes in a task; its scores stay in the first-level cache


class SortedEdges(NamedTuple):
    """The fields of an ``Adjacency``."""

    ptr: Tensor
    neighbour: Tensor
    edge: Tensor
    tiles: Tensor
    largest_tile: int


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
    """A counting sort. ``summary`` gets the number of tiles, and the most edges that one has."""
    for row in range(num_rows + 1):
        ptr[row] = 0
    for e in range(num_edges):
        ptr[rows[e] + 1] += 1

    # ptr[row + 1] turns from the row's degree into its first slot, and tiles are cut on the way.
    first_slot = 0
    num_tiles = 0
    largest_tile = 0
    tile_first_slot = 0
    next_tile_cost = 0
    for row in range(num_rows):
        cost_so_far = first_slot + row
        if cost_so_far >= next_tile_cost:
            tiles[num_tiles] = row
            num_tiles += 1
            tile_first_slot = first_slot
            next_tile_cost = cost_so_far + _TILE_COST
        degree = ptr[row + 1]
        ptr[row + 1] = first_slot
        first_slot += degree
        largest_tile = max(largest_tile, first_slot - tile_first_slot)
    tiles[num_tiles] = num_rows
    summary[0] = num_tiles
    summary[1] = largest_tile

    # Filling a row moves ptr[row + 1] on to the row's end, where it belongs.
    for e in range(num_edges):
        slot = ptr[rows[e] + 1]
        neighbour[slot] = columns[e]
        edge[slot] = e
        ptr[rows[e] + 1] = slot + 1


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_sort, Ends=Array(torch.int64, 1))


def sort_edges(rows: Tensor, columns: Tensor, num_rows: int) -> SortedEdges:
    """Groups edges by ``rows``. Both ends are contiguous int64 tensors ``[E]``."""
    num_edges = len(rows)
    max_tiles = (num_rows + num_edges) // _TILE_COST + 1
    ptr = rows.new_empty(num_rows + 1, dtype=torch.int32)
    neighbour = ptr.new_empty(num_edges)
    edge = ptr.new_empty(num_edges)
    tiles = ptr.new_empty(max_tiles + 1)
    summary = ptr.new_empty(2)

    tasks = threads = 1
    outputs = (ptr, neighbour, edge, tiles, summary)
    _kernel()(tasks, threads, rows, columns, *outputs, num_rows, num_edges)
    num_tiles, largest_tile = summary.tolist()
    return SortedEdges(ptr, neighbour, edge, tiles[: num_tiles + 1], largest_tile)
