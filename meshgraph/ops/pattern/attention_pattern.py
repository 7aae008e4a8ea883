"""A graph prepared for attention, and the cache that finds it again from an ``edge_index``."""

import ctypes
import operator
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.pattern.adjacency import Adjacency
from meshgraph.ops.pattern.blocks import BLOCK, BlockDensity, Blocks, count_blocks
from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.modes import is_captured

MAX_SIZE = 2**31 - 1
"""The most nodes, and the most edges, that a graph may have: kernels index with int32."""

_PATTERNS_PER_STORAGE = 16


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
    if is_captured(edge_index):  # at each replay, by the device's own check of an index
        for ends, count in zip(edge_index, (num_sources, num_targets), strict=True):
            ends.new_empty(count).index_select(0, ends)
        return
    least, most = map(int, edge_index.aminmax())
    if least >= 0 and most < min(num_sources, num_targets):
        return
    for row, role, count in ((0, "source", num_sources), (1, "target", num_targets)):
        low, high = map(int, edge_index[row].aminmax())
        if low < 0 or high >= count:
            raise IndexError(
                f"edge_index[{row}] holds {role} {low if low < 0 else high}, which is out of range "
                f"for {count} {role} nodes"
            )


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
            self._edge_index = torch.empty(
                edge_index.shape, dtype=torch.int64, device=edge_index.device
            ).copy_(edge_index)
        check_edge_range(self._edge_index, self.num_sources, self.num_targets)
        self._replayed = is_captured(edge_index)
        self._copies: dict[torch.device, AttentionPattern] = {}
        self._looped: dict[int, tuple[AttentionPattern, Tensor | None]] = {}
        _owners[id(self._edge_index.untyped_storage())] = self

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
        return Adjacency(target, source, self.num_targets, find_hubs=not self._replayed)

    @cached_property
    def by_source(self) -> Adjacency:
        """Each source's outgoing edges."""
        source, target = self._edge_index
        return Adjacency(source, target, self.num_sources, find_hubs=not self._replayed)

    @cached_property
    def transposed(self) -> "AttentionPattern":
        """The pattern with every edge turned round."""
        return AttentionPattern(self._edge_index.flip(0), (self.num_targets, self.num_sources))

    def with_self_loops(self, count: int) -> tuple["AttentionPattern", Tensor | None]:
        """The pattern without its self-loops, and then one for each of the first ``count`` nodes.

        Also the numbers of the edges that were kept, or ``None`` for all. Both are made once.
        """
        if count not in self._looped:
            if is_captured(self._edge_index):
                raise ValueError(
                    "a CUDA graph cannot replace self-loops, since their number may change. Pass "
                    "an AttentionPattern and warm up with it, or set add_self_loops=False"
                )
            with torch.inference_mode(False):
                edges, kept = self._edge_index, None
                if not (differ := edges[0] != edges[1]).all():
                    kept = differ.nonzero().flatten()
                    edges = edges[:, kept]
                edges = torch.cat([edges, torch.arange(count, device=self.device).expand(2, -1)], 1)
            self._looped[count] = (
                AttentionPattern(edges, (self.num_sources, self.num_targets)),
                kept,
            )
        return self._looped[count]

    @cached_property
    def order(self) -> Tensor:
        """The nodes in the order that the block backend groups them in: AMD for mesh-like graphs.

        A bipartite pattern keeps its own order, and this lists its targets.
        """
        if self.num_sources != self.num_targets:
            return torch.arange(self.num_targets, device=self.device)
        from meshgraph.ops.pattern.ordering import node_order  # it loads SciPy

        return node_order(self._edge_index, self.num_targets, "auto")

    def _ranks(self) -> tuple[Tensor, Tensor]:
        """Where each source and each target comes in :attr:`order`."""
        rank = self.order.argsort()
        square = self.num_sources == self.num_targets
        return rank if square else torch.arange(self.num_sources, device=self.device), rank

    def reordered(self) -> "AttentionPattern":
        """The pattern for features that are stored in :attr:`order`, with its edges in their order.

        A model can take ``x[..., pattern.order, :]`` once, run all its layers on this pattern with
        each block's rows adjacent in memory, and go back by ``pattern.order.argsort()``.
        """
        edges = torch.stack(
            [rank[ends] for rank, ends in zip(self._ranks(), self._edge_index, strict=True)]
        )
        pattern = AttentionPattern(edges, (self.num_sources, self.num_targets))
        pattern.order = torch.arange(self.num_targets, device=self.device)
        return pattern

    @cached_property
    def target_blocks(self) -> Blocks:
        """Windows of 16 targets, with the sources that they attend to."""
        return Blocks(self._edge_index[1], self._edge_index[0], self._ranks()[1], self.num_sources)

    @cached_property
    def source_blocks(self) -> Blocks:
        """Windows of 16 sources, with the targets that attend to them."""
        return Blocks(self._edge_index[0], self._edge_index[1], self._ranks()[0], self.num_targets)

    def block_density(self) -> BlockDensity:
        """The share of the adjacency matrix's 16 x 16 blocks that hold an edge."""
        total = max(1, -(-self.num_sources // BLOCK) * -(-self.num_targets // BLOCK))
        given, ordered = (
            count_blocks(p._edge_index, self.num_sources) for p in (self, self.reordered())
        )
        return BlockDensity(given / total, ordered / total, len(self.target_blocks.columns) / total)

    def to(self, device: torch.device | str) -> "AttentionPattern":
        """This pattern on ``device``. The copy is made once."""
        device = torch.device(device)
        if device == self.device:
            return self
        if device not in self._copies:
            sizes = (self.num_sources, self.num_targets)
            self._copies[device] = AttentionPattern(self._edge_index.to(device), sizes)
        return self._copies[device]

    def __reduce__(self) -> tuple[Any, ...]:
        return AttentionPattern, (self._edge_index, (self.num_sources, self.num_targets))

    def __repr__(self) -> str:
        return (
            f"AttentionPattern(num_sources={self.num_sources}, num_targets={self.num_targets}, "
            f"num_edges={self.num_edges}, device={self.device})"
        )


# Custom ops take tensors only, so a pattern travels as its own edges and is found by their storage.
_owners: weakref.WeakValueDictionary[int, AttentionPattern] = weakref.WeakValueDictionary()
# Patterns of callers' tensors, each with the tensor's version. They live as long as its memory.
_derived: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()

_memcmp = (ctypes.cdll.msvcrt if hasattr(ctypes, "windll") else ctypes.CDLL(None)).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def own_edges(pattern: AttentionPattern) -> Tensor:
    """The tensor from which :func:`find_pattern` gives ``pattern`` back. Never write to it."""
    return pattern._edge_index


def same_edges(edge_index: Tensor, snapshot: Tensor) -> bool:
    """Whether ``edge_index`` equals a contiguous int64 tensor of its shape."""
    if edge_index.is_cpu and edge_index.dtype == torch.int64 and edge_index.is_contiguous():
        return not _memcmp(edge_index.data_ptr(), snapshot.data_ptr(), snapshot.nbytes)
    return torch.equal(edge_index, snapshot)


def trusted_version(edge_index: Tensor) -> int | None:
    """The counter that tells of edits to ``edge_index``, or ``None`` if its content has to."""
    return None if edge_index.is_cpu or edge_index.is_inference() else probes.edit_count(edge_index)


def find_pattern(edge_index: Tensor, num_sources: int, num_targets: int) -> AttentionPattern:
    """The pattern of these edges, prepared anew only if they are new or have changed.

    On the CPU the edges themselves are compared, which also sees edits made through NumPy or
    ``.data``. Elsewhere that would stall the device, so the tensor's version counter decides.
    A CUDA graph may be replayed on other edges, so it records the preparation too.
    """
    storage = edge_index.untyped_storage()
    sizes = (num_sources, num_targets)
    owner = _owners.get(id(storage))
    if owner and (owner.num_sources, owner.num_targets, owner.num_edges) == (
        *sizes,
        edge_index.shape[1],
    ):
        return owner
    if is_captured(edge_index):
        return AttentionPattern(edge_index, sizes)
    known = _derived.get(storage)
    if known is None:
        known = _derived[storage] = {}
    view = (edge_index.storage_offset(), edge_index.shape, edge_index.stride(), sizes)
    version = trusted_version(edge_index)
    pattern, seen = known.get(view, (None, None))
    if pattern is not None and (
        same_edges(edge_index, pattern._edge_index) if version is None else version == seen
    ):
        return pattern
    if len(known) >= _PATTERNS_PER_STORAGE:
        known.clear()
    pattern = AttentionPattern(edge_index, sizes)
    known[view] = (pattern, version)
    return pattern
