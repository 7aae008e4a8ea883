"""Starts Triton kernels."""

from typing import Any

import torch
from torch import Tensor

_THREADS = 128  # of a program, which has four warps by default


def lanes_for(values: int, per_thread: int) -> int:
    """How many lanes of ``values`` each give a program's threads ``per_thread`` values."""
    return max(1, _THREADS * per_thread // values)


def launch(kernel: Any, programs: int, like: Tensor, *args: Any, **constants: Any) -> None:
    """Runs ``programs`` instances on the device of ``like``, without waiting for them."""
    if programs:
        with torch.cuda.device_of(like):
            kernel[(programs,)](*args, **constants, enable_fp_fusion=True)
