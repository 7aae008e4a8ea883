"""Starts Triton kernels."""

from typing import Any

import torch
from torch import Tensor


def tile_lanes(elements: int, row: int, channels: int) -> int:
    """How many rows of ``row`` elements a program takes, out of a budget of ``elements``.

    Heads that are not multiples of 16 get scalar loads, whose addresses would spill the registers.
    """
    return max(1, min(elements // (4 if channels % 16 else 1) // row, 128))


def launch(kernel: Any, programs: int, like: Tensor, *args: Any, **constants: Any) -> None:
    """Runs ``programs`` instances on the device of ``like``, without waiting for them."""
    if programs:
        with torch.cuda.device_of(like):
            kernel[(programs,)](*args, **constants)
