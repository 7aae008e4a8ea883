"""Checks an ``edge_index`` before a kernel trusts it."""

import torch
from torch import Tensor

from meshgraph.ops.runtime.modes import is_captured


def check_edge_index(edge_index: Tensor) -> None:
    """Raises unless ``edge_index`` is a dense ``[2, E]`` tensor of int32 or int64."""
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        found = edge_index.layout if isinstance(edge_index, Tensor) else type(edge_index).__name__
        raise TypeError(f"edge_index must be a dense [2, E] tensor, got {found}")
    if edge_index.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"edge_index must hold int64 or int32, got {edge_index.dtype}")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape [2, E], got {list(edge_index.shape)}")


def check_edge_range(edge_index: Tensor, num_sources: int, num_targets: int) -> None:
    """Raises if an edge names a node that does not exist."""
    if edge_index.numel() == 0 or edge_index.is_meta:
        return

    if is_captured(edge_index):
        # The host cannot read the edges. Indexing by them makes the device check each replay.
        for nodes, count in zip(edge_index, (num_sources, num_targets), strict=True):
            nodes.new_empty(count).index_select(0, nodes)
        return

    lowest, highest = map(int, edge_index.aminmax())
    if lowest >= 0 and highest < min(num_sources, num_targets):
        return

    for row, role, count in ((0, "source", num_sources), (1, "target", num_targets)):
        lowest, highest = map(int, edge_index[row].aminmax())
        if lowest < 0 or highest >= count:
            node = lowest if lowest < 0 else highest
            raise IndexError(
                f"edge_index[{row}] holds {role} {node}, which is out of range "
                f"for {count} {role} nodes"
            )
