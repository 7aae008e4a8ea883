"""A graph cut into 16 x 16 blocks for tensor cores."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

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
    source, target = edge_index // BLOCK
    return len((target * num_sources + source).unique())


def _occurrences(keys: Tensor) -> Tensor:
    """How many equal keys come before each one."""
    ordered, order = keys.sort(stable=True)
    ranks = torch.arange(len(keys), device=keys.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter_(0, order, ranks)


class Blocks:
    """Windows of 16 rows, each with only the columns that it uses, 16 to a block.

    Rows and columns are held by the caller's numbers, so kernels gather them and nothing has to be
    permuted. A repeated edge takes a column of its own.

    Attributes:
        rows: ``[W, 16]``, each window's nodes, and -1 past the last.
        ptr: ``[W + 1]``. Window ``w`` owns the blocks ``ptr[w]:ptr[w + 1]``.
        columns: ``[blocks, 16]``, each block's nodes.
        masks: ``[blocks, 16]``. Bit ``r`` says whether that column has an edge to row ``r``.
        schedule: ``[W]``, the windows with the most blocks first.
    """

    def __init__(self, rows: Tensor, columns: Tensor, rank: Tensor, num_columns: int) -> None:
        windows, place = -(-len(rank) // BLOCK), rank[rows]
        repeat = _occurrences(rows * num_columns + columns)
        # Two steps, since window, column and repeat would not fit in one 64-bit key.
        pair = (place // BLOCK * num_columns + columns).unique(return_inverse=True)[1]
        used, slot = (pair * len(rows) + repeat).unique(return_inverse=True)
        window = torch.empty_like(used).scatter_(0, slot, place // BLOCK)
        widths = torch.bincount(window, minlength=windows)
        counts = -(-widths // BLOCK)
        shift = BLOCK * (counts.cumsum(0) - counts) - (widths.cumsum(0) - widths)
        self._slot, self._row = slot + shift[place // BLOCK], place % BLOCK

        self.ptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
        self.schedule = counts.argsort(descending=True, stable=True).int()
        self.rows = (
            torch.nn.functional.pad(rank.argsort(), (0, -len(rank) % BLOCK), value=-1)
            .view(-1, BLOCK)
            .int()
        )
        empty = rows.new_zeros(int(self.ptr[-1]) * BLOCK)
        self.columns = empty.scatter(0, self._slot, columns).view(-1, BLOCK).int()
        self.masks = empty.scatter_add(0, self._slot, 1 << self._row).view(-1, BLOCK).int()

    @cached_property
    def edges(self) -> Tensor:
        """``[blocks, 16 columns, 16 rows]``: each entry's column in ``edge_index``."""
        table = self.columns.new_zeros(self.columns.numel() * BLOCK)
        numbers = torch.arange(len(self._slot), dtype=torch.int32, device=table.device)
        return table.scatter_(0, self._slot * BLOCK + self._row, numbers)
