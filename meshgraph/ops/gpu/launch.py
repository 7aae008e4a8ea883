"""Starts Triton kernels."""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, programs: int, like: Tensor, *args: Any, **constants: Any) -> None:
    """Runs ``programs`` instances on the device of ``like``, without waiting for them."""
    if programs:
        with torch.cuda.device_of(like):
            kernel[(programs,)](*args, **constants, enable_fp_fusion=True)
