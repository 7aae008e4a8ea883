"""A graph cut into 16 x 16 blocks for tensor cores."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.pattern.adjacency import HUB_DEGREE

BLOCK = 16


class BlockDensity(NamedTuple):
    """Non-empty blocks, as shares of all the blocks of the adjacency matrix."""

    given: float
    """With the nodes as the caller numbered them."""
    ordered: float
    """After ordering, as in the DeFormer paper."""
    compacted: float
    """After also dropping each window's empty columns: what the block kernel multiplies."""


def count_blocks(edge_index: Tensor, num_sources: int) -> int:
    """How many 16 x 16 blocks of the adjacency matrix hold an edge."""
    source, target = edge_index // BLOCK
    return len((target * num_sources + source).unique())


def _earlier_repeats(keys: Tensor) -> Tensor:
    """How many equal keys come before each one."""
    sorted_keys, order = keys.sort(stable=True)
    first_equal = torch.searchsorted(sorted_keys, sorted_keys)
    ranks = torch.arange(len(keys), device=keys.device) - first_equal
    return torch.empty_like(ranks).scatter_(0, order, ranks)


def _window_positions(rows: Tensor, rank: Tensor) -> tuple[Tensor, int]:
    """Each node's row in the windows, and the number of hubs (nodes of high degree).

    Each hub has a window to itself. If they shared one, its program would walk most of the graph.
    """
    degree = torch.bincount(rows, minlength=len(rank))
    edges_per_window = BLOCK * len(rows) // max(len(rank), 1)
    is_hub = degree > max(HUB_DEGREE, edges_per_window)
    num_hubs = int(is_hub.sum())

    # Hubs come first, by descending degree. The other nodes follow by rank.
    sort_key = torch.where(is_hub, -degree, rank)
    position = sort_key.argsort(stable=True).argsort()
    rows_left_empty = num_hubs * (BLOCK - 1)
    return torch.where(is_hub, position * BLOCK, position + rows_left_empty), num_hubs


def _assign_slots(
    rows: Tensor, columns: Tensor, edge_window: Tensor, num_columns: int, num_windows: int
) -> tuple[Tensor, Tensor]:
    """Each edge's slot among the columns of all blocks, and each window's number of blocks."""
    # Edges share a slot if they have the same window, column and number of earlier repeats.
    # That takes two steps, since the three would not fit in one 64-bit key.
    repeat = _earlier_repeats(rows * num_columns + columns)
    _, window_and_column = (edge_window * num_columns + columns).unique(return_inverse=True)
    keys, packed_slot = (window_and_column * len(rows) + repeat).unique(return_inverse=True)

    # Each window's slots are then moved up to the start of its first block.
    slot_window = torch.empty_like(keys).scatter_(0, packed_slot, edge_window)
    slots_per_window = torch.bincount(slot_window, minlength=num_windows)
    blocks_per_window = -(-slots_per_window // BLOCK)
    first_packed_slot = slots_per_window.cumsum(0) - slots_per_window
    first_block = blocks_per_window.cumsum(0) - blocks_per_window
    shift = BLOCK * first_block - first_packed_slot
    return packed_slot + shift[edge_window], blocks_per_window


class Blocks:
    """Windows of 16 rows, each with only the columns that it uses, 16 to a block.

    Rows and columns are stored as the caller's node indices, so kernels gather them and nothing
    has to be permuted. A repeated edge takes a column of its own.

    Args:
        rows: ``[E]``, the end of each edge that windows are made of.
        columns: ``[E]``, its other end.
        rank: ``[N]``, where each row comes in the order that fills the windows.

    Attributes:
        rows: ``[W, 16]``, each window's nodes, and -1 where it has fewer.
        ptr: ``[W + 1]``. Window ``w`` owns the blocks ``ptr[w]:ptr[w + 1]``.
        columns: ``[blocks, 16]``, each block's nodes.
        masks: ``[blocks, 16]``. Bit ``r`` says whether that column has an edge to row ``r``.
        hubs: How many windows hold only a hub. They come first, by descending degree.
    """

    def __init__(self, rows: Tensor, columns: Tensor, rank: Tensor, num_columns: int) -> None:
        positions, self.hubs = _window_positions(rows, rank)
        num_windows = self.hubs + -(-(len(rank) - self.hubs) // BLOCK)
        nodes = torch.arange(len(rank), device=rank.device)
        window_rows = nodes.new_full((num_windows * BLOCK,), -1).scatter_(0, positions, nodes)
        self.rows = window_rows.view(-1, BLOCK).int()

        edge_position = positions[rows]
        self._edge_row = edge_position % BLOCK
        self._edge_slot, blocks_per_window = _assign_slots(
            rows, columns, edge_position // BLOCK, num_columns, num_windows
        )
        self.ptr = torch.nn.functional.pad(blocks_per_window.cumsum(0), (1, 0)).int()

        slots = rows.new_zeros(int(self.ptr[-1]) * BLOCK)
        row_bit = 1 << self._edge_row
        self.columns = slots.scatter(0, self._edge_slot, columns).view(-1, BLOCK).int()
        self.masks = slots.scatter_add(0, self._edge_slot, row_bit).view(-1, BLOCK).int()

    @cached_property
    def edges(self) -> Tensor:
        """``[blocks, 16 columns, 16 rows]``, flattened: each entry's column in ``edge_index``."""
        table = self.columns.new_zeros(self.columns.numel() * BLOCK)
        edge_ids = torch.arange(len(self._edge_slot), dtype=torch.int32, device=table.device)
        return table.scatter_(0, self._edge_slot * BLOCK + self._edge_row, edge_ids)
