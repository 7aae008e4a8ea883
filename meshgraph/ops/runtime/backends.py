"""Chooses which implementation of an op serves a call."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from meshgraph.ops.runtime.modes import needs_plain_ops

FLOAT_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)

MAX_CHANNELS = {"cpu": 2048, "triton": 2048, "block": 256}
"""The widest head of each kernel, which holds a head in registers. ``"torch"`` has no limit."""

_MIN_COMPUTE_CAPABILITY = (8, 0)
_HAS_TRITON = importlib.util.find_spec("triton") is not None


@torch.compiler.assume_constant_result
def is_interpreted() -> bool:
    """Whether Triton runs its kernels in Python, where they accept CPU tensors."""
    return os.environ.get("TRITON_INTERPRET") == "1"


@torch.compiler.assume_constant_result
def _is_recent_gpu(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) >= _MIN_COMPUTE_CAPABILITY


def _obstacle(backend: str, tensors: Sequence[Tensor], channels: int) -> str | None:
    """Why a kernel cannot take ``tensors``, or ``None`` if it can."""
    if channels > MAX_CHANNELS[backend]:
        return f"it takes heads of up to {MAX_CHANNELS[backend]} channels, got {channels}"
    if backend == "cpu":
        for tensor in tensors:
            if not tensor.is_cpu:
                return f"it needs CPU tensors, got {tensor.device}"
        return None
    return _triton_obstacle(tensors[0])


def _triton_obstacle(tensor: Tensor) -> str | None:
    if not _HAS_TRITON:
        return "Triton is not installed; it comes with PyTorch's CUDA builds for Linux"
    if tensor.dtype == torch.float64:
        return "it takes float32, float16 and bfloat16, got float64"
    if tensor.is_cuda:
        return None if _is_recent_gpu(tensor.device) else "it needs compute capability 8.0 or later"
    if tensor.is_cpu and is_interpreted():
        return None
    return f"it needs CUDA tensors, or CPU tensors with TRITON_INTERPRET=1; got {tensor.device}"


def choose_backend(
    backend: str, offered: Sequence[str], *tensors: Tensor, channels: int = 0
) -> str:
    """Resolves ``"auto"``, and raises if a backend asked for by name cannot serve.

    On a GPU, ``"auto"`` is the edge kernel: no case has been measured in which blocks beat it.

    Args:
        offered: The op's backends, ``"torch"`` among them.
        tensors: The op's features, and any other inputs that may lie on another device.
        channels: The width of a head, for an op that holds one in registers.
    """
    if backend == "auto":
        kernel = "cpu" if tensors[0].is_cpu else "triton"
        if kernel not in offered or _obstacle(kernel, tensors, channels) or needs_plain_ops():
            return "torch"
        return kernel

    if backend not in offered:
        raise ValueError(f"backend must be one of {('auto', *offered)}, got {backend!r}")
    obstacle = None if backend == "torch" else _obstacle(backend, tensors, channels)
    if obstacle:
        raise ValueError(f"backend {backend!r} cannot serve this call: {obstacle}")
    return backend


@functools.cache
def load_kernels(backend: str, op: str) -> ModuleType:
    """Imports an op's kernels when they are first used: numba and Triton are slow to load."""
    return importlib.import_module(f"meshgraph.ops.{op}.{backend}")
