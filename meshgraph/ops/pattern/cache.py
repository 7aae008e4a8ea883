"""Finds the pattern of an ``edge_index`` again, so that a graph is checked and sorted once."""

import ctypes
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshgraph.ops.pattern.attention_pattern import AttentionPattern, own_edges, storage_owners
from meshgraph.ops.runtime import probes
from meshgraph.ops.runtime.modes import is_captured

_MAX_PATTERNS_PER_STORAGE = 16


class _Entry(NamedTuple):
    pattern: AttentionPattern
    version: int | None
    """The :func:`trusted_version` of the caller's tensor when the pattern was made."""


# The patterns of callers' tensors, by storage and then by view. They live as long as the storage.
_entries: weakref.WeakKeyDictionary[Any, dict[Any, _Entry]] = weakref.WeakKeyDictionary()

_c_library = ctypes.cdll.msvcrt if hasattr(ctypes, "windll") else ctypes.CDLL(None)
_memcmp = _c_library.memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def trusted_version(edge_index: Tensor) -> int | None:
    """A counter that changes with each edit to ``edge_index``.

    It is ``None`` where the content has to be compared instead.
    """
    if edge_index.is_cpu or edge_index.is_inference():
        return None
    return probes.edit_count(edge_index)


def _is_current(entry: _Entry, edge_index: Tensor, version: int | None) -> bool:
    """Whether ``edge_index`` still holds the edges that the entry was made from."""
    if version is not None:
        return version == entry.version
    snapshot = own_edges(entry.pattern)
    if edge_index.is_cpu and edge_index.dtype == torch.int64 and edge_index.is_contiguous():
        return _memcmp(edge_index.data_ptr(), snapshot.data_ptr(), snapshot.nbytes) == 0
    return torch.equal(edge_index, snapshot)


def find_pattern(edge_index: Tensor, num_sources: int, num_targets: int) -> AttentionPattern:
    """The pattern of these edges, prepared anew only if they are new or have changed.

    On the CPU the edges themselves are compared, which also sees edits made through NumPy or
    ``.data``. Elsewhere that would stall the device, so the tensor's version counter decides.
    A CUDA graph may be replayed on other edges, so it records the preparation too.
    """
    storage = edge_index.untyped_storage()
    num_nodes = (num_sources, num_targets)
    owner = storage_owners.get(id(storage))
    if (
        owner is not None
        and (owner.num_sources, owner.num_targets) == num_nodes
        and owner.num_edges == edge_index.shape[1]
    ):
        return owner
    if is_captured(edge_index):
        return AttentionPattern(edge_index, num_nodes)

    by_view = _entries.get(storage)
    if by_view is None:
        by_view = _entries[storage] = {}
    view = (edge_index.storage_offset(), edge_index.shape, edge_index.stride(), num_nodes)
    version = trusted_version(edge_index)
    entry = by_view.get(view)
    if entry is not None and _is_current(entry, edge_index, version):
        return entry.pattern

    if len(by_view) >= _MAX_PATTERNS_PER_STORAGE:
        by_view.clear()
    pattern = AttentionPattern(edge_index, num_nodes)
    by_view[view] = _Entry(pattern, version)
    return pattern
