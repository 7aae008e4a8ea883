"""Dropout masks from a parallel counter-based generator, since PyTorch's CPU one is serial."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshgraph.ops.runtime.cpu.array import Array
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count

type Mask = Any  # a vector of booleans

_ENTRIES_PER_TASK = 16384
_WORK_PER_ENTRY = 8  # in multiply-adds

# SplitMix64's constants.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
_MIX_2 = np.uint64(0x94D049BB133111EB)


@inline
def _random_32_bits(seed: int, counter: int) -> Any:
    """The upper half of SplitMix64's state after its two multiplications."""
    state = np.uint64(seed) + np.uint64(counter) * _STEP
    state = (state ^ (state >> np.uint64(30))) * _MIX_1
    state = (state ^ (state >> np.uint64(27))) * _MIX_2
    return np.int64(state >> np.uint64(32))


def _draw(task: int, thread: int, keep: Mask, count: int, seed: int, threshold: int) -> None:
    first = task * _ENTRIES_PER_TASK
    for entry in range(first, min(count, first + _ENTRIES_PER_TASK)):
        keep[entry] = _random_32_bits(seed, entry) >= threshold


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_draw, Mask=Array(torch.bool, 1))


def fill(keep: Tensor, p: float) -> None:
    """Makes each entry of ``keep`` false with probability ``p``, seeded by PyTorch's generator."""
    count = keep.numel()
    seed = int(torch.randint(2**62, (), device="cpu"))
    threshold = round(p * 2**32)
    tasks = math.ceil(count / _ENTRIES_PER_TASK)
    threads = thread_count(_WORK_PER_ENTRY * count)
    _kernel()(tasks, threads, keep, count, seed, threshold)
