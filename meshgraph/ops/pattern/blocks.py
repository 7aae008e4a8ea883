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
    source, target = edge_index // BLOCK
    return len((target * num_sources + source).unique())


def _occurrences(keys: Tensor) -> Tensor:
    """How many equal keys come before each one."""
    ordered, order = keys.sort(stable=True)
    ranks = torch.arange(len(keys), device=keys.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter_(0, order, ranks)


def _places(rows: Tensor, rank: Tensor) -> tuple[Tensor, int]:
    """Each node's row in the windows, and how many of those hold one hub and nothing else.

    Hubs that shared a window would make one program walk most of the graph.
    """
    degree = torch.bincount(rows, minlength=len(rank))
    is_hub = degree > max(HUB_DEGREE, BLOCK * len(rows) // max(len(rank), 1))
    hubs = int(is_hub.sum())
    position = torch.where(is_hub, -degree, rank).argsort(stable=True).argsort()
    return torch.where(is_hub, position * BLOCK, position + hubs * (BLOCK - 1)), hubs


class Blocks:
    """Windows of 16 rows, each with only the columns that it uses, 16 to a block.

    Rows and columns are held by the caller's numbers, so kernels gather them and nothing has to be
    permuted. A repeated edge takes a column of its own.

    Attributes:
        rows: ``[W, 16]``, each window's nodes, and -1 where it has fewer.
        ptr: ``[W + 1]``. Window ``w`` owns the blocks ``ptr[w]:ptr[w + 1]``.
        columns: ``[blocks, 16]``, each block's nodes.
        masks: ``[blocks, 16]``. Bit ``r`` says whether that column has an edge to row ``r``.
        hubs: How many windows hold only a hub. They come first, the heaviest leading.
    """

    def __init__(self, rows: Tensor, columns: Tensor, rank: Tensor, num_columns: int) -> None:
        places, self.hubs = _places(rows, rank)
        windows = self.hubs + -(-(len(rank) - self.hubs) // BLOCK)
        place = places[rows]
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
        nodes = torch.arange(len(rank), device=rank.device)
        self.rows = nodes.new_full((windows * BLOCK,), -1).scatter_(0, places, nodes)
        self.rows = self.rows.view(-1, BLOCK).int()
        empty = rows.new_zeros(int(self.ptr[-1]) * BLOCK)
        self.columns = empty.scatter(0, self._slot, columns).view(-1, BLOCK).int()
        self.masks = empty.scatter_add(0, self._slot, 1 << self._row).view(-1, BLOCK).int()

    @cached_property
    def edges(self) -> Tensor:
        """``[blocks, 16 columns, 16 rows]``: each entry's column in ``edge_index``."""
        table = self.columns.new_zeros(self.columns.numel() * BLOCK)
        numbers = torch.arange(len(self._slot), dtype=torch.int32, device=table.device)
        return table.scatter_(0, self._slot * BLOCK + self._row, numbers)
