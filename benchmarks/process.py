"""Sets up a benchmark's process. That has to come before PyTorch is imported."""

import ctypes
import os
import platform

from meshgraph.notices import hide_notices

_M_TRIM_THRESHOLD = -1  # from glibc's malloc.h
_M_MMAP_MAX = -4


def _avoid_page_faults() -> None:
    """Keeps freed memory for reuse, on huge pages. Peers with large temporaries gain most."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # PyTorch reads this once. Commands that are timed in a process of their own must not get it.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    import torch

    torch.empty(1)  # the first allocation reads it
    del os.environ["THP_MEM_ALLOC_ENABLE"]


def set_up() -> None:
    hide_notices()
    _avoid_page_faults()
