"""Memory for kernels: outputs on huge pages, and inputs whose rows are dense."""

import ctypes
import mmap
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_HUGE_PAGE_BYTES = 2 << 20
_MIN_BYTES_FOR_HUGE_PAGES = 2 * _HUGE_PAGE_BYTES
_madvise = ctypes.CDLL(None).madvise if hasattr(mmap, "MADV_HUGEPAGE") else None


def allocate(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised, contiguous tensor on the device of ``like``.

    On Linux, large ones ask for huge pages, as NumPy's arrays do: faulting in fresh 4 KB pages
    takes several times longer than the kernel that fills them.
    """
    tensor = like.new_empty(size=shape, dtype=dtype)  # a keyword is parsed sooner
    has_memory = type(tensor) is Tensor  # a compiler's fake tensors have none
    if _madvise and has_memory and tensor.nbytes >= _MIN_BYTES_FOR_HUGE_PAGES and tensor.is_cpu:
        to_next_page = -tensor.data_ptr() % mmap.PAGESIZE
        start = ctypes.c_void_p(tensor.data_ptr() + to_next_page)
        length = ctypes.c_size_t(tensor.nbytes - to_next_page)
        _madvise(start, length, mmap.MADV_HUGEPAGE)
    return tensor


def dense_rows(tensor: Tensor) -> Tensor:
    """The tensor itself if its last dimension has stride 1, and otherwise a copy that has."""
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def all_dense(*tensors: Tensor | None) -> list[Any]:
    """:func:`dense_rows` of each tensor that is given."""
    return [None if tensor is None else dense_rows(tensor) for tensor in tensors]


def accumulator_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which values of ``dtype`` are summed: float32 for half precision."""
    return torch.float64 if dtype == torch.float64 else torch.float32
