"""Edges grouped by one of their ends, which is how kernels walk a graph."""

from functools import cached_property

import torch
from torch import Tensor

from meshgraph.ops.runtime.backends import load_kernels

HUB_DEGREE = 64  # on a GPU, a node with more edges than this has programs of its own


class Adjacency:
    """Compressed sparse rows, in int32. Within a row, edges keep the caller's order.

    Args:
        rows: ``[E]``, the end that each edge is grouped by.
        columns: ``[E]``, its other end.
        find_hubs: Whether a GPU looks for :attr:`hubs`, which makes the host wait for it.

    Attributes:
        ptr: ``[rows + 1]``. Row ``i`` owns the slots ``ptr[i]:ptr[i + 1]``.
        neighbour: ``[E]``, the other end of the edge in each slot.
        edge: ``[E]``, that edge's column in ``edge_index``.
        tiles: On the CPU, the first row of each of ``num_tiles`` runs of rows of about equal cost,
            and then the number of rows. ``largest_tile`` is the most edges that one has.
    """

    def __init__(self, rows: Tensor, columns: Tensor, num_rows: int, find_hubs: bool) -> None:
        if rows.is_cpu:
            self._sort_on_cpu(rows, columns, num_rows)
        else:
            self._sort_on_device(rows, columns, num_rows)
            # Evaluates the cached property now: on first use, a CUDA graph might be capturing.
            self.hubs = self.hubs if find_hubs else None

    def _sort_on_cpu(self, rows: Tensor, columns: Tensor, num_rows: int) -> None:
        edges = load_kernels("cpu", "pattern").sort_edges(rows, columns, num_rows)
        self.ptr = edges.ptr
        self.neighbour = edges.neighbour
        self.edge = edges.edge
        self.tiles = edges.tiles
        self.num_tiles = len(edges.tiles) - 1
        self.largest_tile = edges.largest_tile

    def _sort_on_device(self, rows: Tensor, columns: Tensor, num_rows: int) -> None:
        sorted_rows, order = rows.int().sort(stable=True)
        boundaries = torch.arange(num_rows + 1, dtype=torch.int32, device=rows.device)
        self.ptr = torch.searchsorted(sorted_rows, boundaries, out_int32=True)
        self.neighbour = columns.index_select(0, order).int()
        self.edge = order.int()

    @cached_property
    def hubs(self) -> Tensor | None:
        """The rows with more than ``HUB_DEGREE`` edges, highest degree first, if there are any."""
        degree = self.ptr.diff()
        rows = (degree > HUB_DEGREE).nonzero().flatten()
        if not len(rows):
            return None
        by_descending_degree = degree[rows].argsort(descending=True, stable=True)
        return rows[by_descending_degree].int()
