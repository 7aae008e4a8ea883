"""The backends that this machine can test, and the device that each runs on.

Without CUDA, ``conftest.py`` turns Triton's interpreter on, so its kernels run on the CPU.
"""

import importlib.util

import torch

TRITON_BACKENDS = ["triton", "block"] if importlib.util.find_spec("triton") else []
KERNEL_BACKENDS = ["cpu", *TRITON_BACKENDS]
ATTENTION_BACKENDS = ["torch", *KERNEL_BACKENDS]
DEFORMABLE_BACKENDS = [backend for backend in ATTENTION_BACKENDS if backend != "block"]


def device_of(backend):
    return "cuda" if backend in TRITON_BACKENDS and torch.cuda.is_available() else "cpu"
