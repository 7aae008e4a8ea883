"""Edges grouped by one of their ends, which is how kernels walk a graph."""

from functools import cached_property

import torch
from torch import Tensor

HUB_DEGREE = 64  # on a GPU, a node with more edges than this has programs of its own
_TILE_COST = 256  # edges and nodes in a CPU task; its scores stay in the first-level cache


class Adjacency:
    """Compressed sparse rows, in int32. Within a row, edges keep the caller's order.

    Attributes:
        ptr: ``[rows + 1]``. Row ``i`` owns the slots ``ptr[i]:ptr[i + 1]``.
        neighbour: ``[E]``, the other end of the edge in each slot.
        edge: ``[E]``, that edge's column in ``edge_index``.
    """

    def __init__(self, rows: Tensor, columns: Tensor, num_rows: int) -> None:
        order = rows.int().argsort(stable=True)
        self.ptr = rows.new_zeros(num_rows + 1, dtype=torch.int32)
        self.ptr[1:] = torch.bincount(rows, minlength=num_rows).cumsum(0)
        self.neighbour = columns.index_select(0, order).int()
        self.edge = order.int()

    @cached_property
    def tiles(self) -> Tensor:
        """The first row of each run of rows of about equal cost, and then the number of rows."""
        cost = self.ptr + torch.arange(len(self.ptr), device=self.ptr.device)
        marks = torch.arange(0, int(cost[-1]) + _TILE_COST, _TILE_COST, device=cost.device)
        return torch.searchsorted(cost[:-1], marks, out_int32=True).unique_consecutive()

    @cached_property
    def hubs(self) -> Tensor:
        """The rows with more than ``HUB_DEGREE`` edges, heaviest first."""
        degree = self.ptr.diff()
        rows = (degree > HUB_DEGREE).nonzero().flatten()
        return rows[degree[rows].argsort(descending=True, stable=True)].int()

    @cached_property
    def num_tiles(self) -> int:
        return len(self.tiles) - 1

    @cached_property
    def largest_tile(self) -> int:
        """The most edges that any tile has."""
        return int(self.ptr[self.tiles].diff().max()) if self.num_tiles else 0
