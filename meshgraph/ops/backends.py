"""Chooses which implementation of an op serves a call."""

import functools
import importlib
from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from meshgraph.ops.custom import needs_plain_ops

FLOAT_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)

MAX_CPU_CHANNELS = 2048
"""CPU kernels unroll over a head's channels, so wider heads would take too long to compile."""


def _obstacle(backend: str, tensor: Tensor) -> str | None:
    """Why a kernel cannot take ``tensor``, whose last dimension is a head's channels."""
    if not tensor.is_cpu:
        return f"it needs CPU tensors, got {tensor.device}"
    if tensor.shape[-1] > MAX_CPU_CHANNELS:
        return f"it takes heads of up to {MAX_CPU_CHANNELS} channels, got {tensor.shape[-1]}"
    return None


def choose_backend(backend: str, offered: Sequence[str], tensor: Tensor) -> str:
    """Resolves ``"auto"``, and raises if a backend asked for by name cannot serve."""
    if backend == "auto":
        return "torch" if _obstacle("cpu", tensor) or needs_plain_ops() else "cpu"
    if backend not in offered:
        raise ValueError(f"backend must be one of {('auto', *offered)}, got {backend!r}")
    if backend != "torch" and (obstacle := _obstacle(backend, tensor)):
        raise ValueError(f"backend {backend!r} cannot serve this call: {obstacle}")
    return backend


@functools.cache
def load_kernels(backend: str, op: str) -> ModuleType:
    """Imports an op's kernels when they are first used: numba and Triton are slow to load."""
    return importlib.import_module(f"meshgraph.ops.{'cpu' if backend == 'cpu' else 'gpu'}.{op}")
