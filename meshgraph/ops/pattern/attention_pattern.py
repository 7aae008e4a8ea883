"""A graph prepared for attention."""

import operator
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.pattern.adjacency import Adjacency
from meshgraph.ops.pattern.blocks import BLOCK, BlockDensity, Blocks, count_blocks
from meshgraph.ops.pattern.checks import check_edge_index, check_edge_range
from meshgraph.ops.runtime.modes import is_captured

MAX_SIZE = 2**31 - 1
"""The most nodes, and the most edges, that a graph may have: kernels index with int32."""

storage_owners: weakref.WeakValueDictionary[int, "AttentionPattern"] = weakref.WeakValueDictionary()
"""Every pattern, by the ``id`` of the storage of its :func:`own_edges`.

Custom ops take tensors only, so a pattern travels as its edges and is found again here.
"""


class AttentionPattern:
    """Which sources each target attends to: checked once, and sorted once when first needed.

    The pattern keeps its own copy of the edges, so later edits to ``edge_index`` do not reach it.

    Args:
        edge_index: ``[2, E]``. Row 0 holds sources (keys) and row 1 targets (queries).
        num_nodes: The number of nodes, or ``(num_sources, num_targets)`` for a bipartite graph.

    Example:
        >>> AttentionPattern(torch.tensor([[0, 1, 2], [1, 1, 0]]), (3, 2))
        AttentionPattern(num_sources=3, num_targets=2, num_edges=3, device=cpu)
    """

    def __init__(self, edge_index: Tensor, num_nodes: int | Sequence[int]) -> None:
        check_edge_index(edge_index)
        sizes = num_nodes if isinstance(num_nodes, Sequence) else (num_nodes, num_nodes)
        self.num_sources, self.num_targets = map(operator.index, sizes)
        self.num_edges = edge_index.shape[1]
        if min(sizes) < 0 or max(*sizes, self.num_edges) > MAX_SIZE:
            raise ValueError(
                f"a graph has 0 to {MAX_SIZE:,} nodes and edges, "
                f"got {num_nodes} nodes and {self.num_edges} edges"
            )

        with torch.inference_mode(False):  # the pattern may serve training later
            copy = torch.empty(edge_index.shape, dtype=torch.int64, device=edge_index.device)
            self._edge_index = copy.copy_(edge_index)
        check_edge_range(self._edge_index, self.num_sources, self.num_targets)

        self._in_cuda_graph = is_captured(edge_index)
        self._on_device: dict[torch.device, AttentionPattern] = {}
        self._with_loops: dict[int, tuple[AttentionPattern, Tensor | None]] = {}
        storage_owners[id(self._edge_index.untyped_storage())] = self

    @property
    def edge_index(self) -> Tensor:
        """A copy of the edges, in the order given."""
        return self._edge_index.clone()

    @property
    def device(self) -> torch.device:
        return self._edge_index.device

    @cached_property
    def size(self) -> int:
        """Edges plus nodes: what a pass over the graph costs."""
        return self.num_edges + self.num_targets

    @cached_property
    def by_target(self) -> Adjacency:
        """Each target's incoming edges."""
        source, target = self._edge_index
        return Adjacency(target, source, self.num_targets, find_hubs=not self._in_cuda_graph)

    @cached_property
    def by_source(self) -> Adjacency:
        """Each source's outgoing edges."""
        source, target = self._edge_index
        return Adjacency(source, target, self.num_sources, find_hubs=not self._in_cuda_graph)

    @cached_property
    def transposed(self) -> "AttentionPattern":
        """The pattern with every edge reversed."""
        return AttentionPattern(self._edge_index.flip(0), (self.num_targets, self.num_sources))

    def with_self_loops(self, count: int) -> tuple["AttentionPattern", Tensor | None]:
        """Removes the self-loops, and then appends one for each of the first ``count`` nodes.

        Returns:
            The new pattern, and the indices of the edges that were kept (``None`` for all). Both
            are cached.
        """
        if count not in self._with_loops:
            self._with_loops[count] = self._replace_self_loops(count)
        return self._with_loops[count]

    def _replace_self_loops(self, count: int) -> tuple["AttentionPattern", Tensor | None]:
        if is_captured(self._edge_index):
            raise ValueError(
                "a CUDA graph cannot replace self-loops, since their number may change. Pass "
                "an AttentionPattern and warm up with it, or set add_self_loops=False"
            )
        with torch.inference_mode(False):
            edges = self._edge_index
            joins_two_nodes = edges[0] != edges[1]
            kept = None
            if not joins_two_nodes.all():
                kept = joins_two_nodes.nonzero().flatten()
                edges = edges[:, kept]
            loops = torch.arange(count, device=self.device).expand(2, -1)
            edges = torch.cat([edges, loops], dim=1)
        return AttentionPattern(edges, (self.num_sources, self.num_targets)), kept

    @cached_property
    def order(self) -> Tensor:
        """The nodes in the order that the block backend groups them in.

        For mesh-like graphs that is AMD (approximate minimum degree). A bipartite pattern keeps
        its own order, and this lists its targets.
        """
        if self.num_sources != self.num_targets:
            return torch.arange(self.num_targets, device=self.device)
        from meshgraph.ops.pattern.ordering import node_order  # imported late: it loads SciPy

        return node_order(self._edge_index, self.num_targets, "auto")

    def _target_ranks(self) -> Tensor:
        """Where each target comes in :attr:`order`."""
        return self.order.argsort()

    def _source_ranks(self) -> Tensor:
        """The same for sources, which keep their places in a bipartite pattern."""
        if self.num_sources == self.num_targets:
            return self._target_ranks()
        return torch.arange(self.num_sources, device=self.device)

    def reordered(self) -> "AttentionPattern":
        """The pattern for features that are stored in :attr:`order`, with its edges in their order.

        A model can take ``x[..., pattern.order, :]`` once, run all its layers on this pattern with
        each block's rows adjacent in memory, and go back by ``pattern.order.argsort()``.
        """
        source, target = self._edge_index
        edges = torch.stack([self._source_ranks()[source], self._target_ranks()[target]])
        pattern = AttentionPattern(edges, (self.num_sources, self.num_targets))
        pattern.order = torch.arange(self.num_targets, device=self.device)
        return pattern

    @cached_property
    def target_blocks(self) -> Blocks:
        """Windows of 16 targets, with the sources that they attend to."""
        source, target = self._edge_index
        return Blocks(target, source, self._target_ranks(), self.num_sources)

    @cached_property
    def source_blocks(self) -> Blocks:
        """Windows of 16 sources, with the targets that attend to them."""
        source, target = self._edge_index
        return Blocks(source, target, self._source_ranks(), self.num_targets)

    def block_density(self) -> BlockDensity:
        """The share of the adjacency matrix's 16 x 16 blocks that hold an edge."""
        block_rows = -(-self.num_targets // BLOCK)
        block_columns = -(-self.num_sources // BLOCK)
        total = max(1, block_rows * block_columns)
        return BlockDensity(
            given=count_blocks(self._edge_index, self.num_sources) / total,
            ordered=count_blocks(own_edges(self.reordered()), self.num_sources) / total,
            compacted=len(self.target_blocks.columns) / total,
        )

    def to(self, device: torch.device | str) -> "AttentionPattern":
        """This pattern on ``device``. The copy is cached."""
        device = torch.device(device)
        if device == self.device:
            return self
        if device not in self._on_device:
            sizes = (self.num_sources, self.num_targets)
            self._on_device[device] = AttentionPattern(self._edge_index.to(device), sizes)
        return self._on_device[device]

    def __reduce__(self) -> tuple[Any, ...]:
        return AttentionPattern, (self._edge_index, (self.num_sources, self.num_targets))

    def __repr__(self) -> str:
        return (
            f"AttentionPattern(num_sources={self.num_sources}, num_targets={self.num_targets}, "
            f"num_edges={self.num_edges}, device={self.device})"
        )


def own_edges(pattern: AttentionPattern) -> Tensor:
    """The tensor from which ``find_pattern`` gives ``pattern`` back. Never write to it."""
    return pattern._edge_index
