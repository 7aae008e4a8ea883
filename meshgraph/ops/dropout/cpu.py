"""Dropout masks from a counter-based generator, since PyTorch draws them one number at a time."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshgraph.ops.runtime.cpu.array import Array
from meshgraph.ops.runtime.cpu.kernel import Kernel, thread_count

type Mask = Any

_RUN = 16384
_STEP, _MIX_1, _MIX_2 = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def _draw(task: int, thread: int, keep: Mask, count: int, seed: int, threshold: int) -> None:
    for i in range(task * _RUN, min(count, (task + 1) * _RUN)):
        z = np.uint64(seed) + np.uint64(i) * _STEP  # SplitMix64
        z = (z ^ (z >> np.uint64(30))) * _MIX_1
        z = (z ^ (z >> np.uint64(27))) * _MIX_2
        keep[i] = np.int64(z >> np.uint64(32)) >= threshold


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_draw, Mask=Array(torch.bool, 1))


def fill(keep: Tensor, p: float) -> Tensor:
    """Clears each entry of ``keep`` with probability ``p``. PyTorch's generator gives the seed."""
    count, seed = keep.numel(), int(torch.randint(2**62, (), device="cpu"))
    _kernel()(-(-count // _RUN), thread_count(8 * count), keep, count, seed, round(p * 2**32))
    return keep
