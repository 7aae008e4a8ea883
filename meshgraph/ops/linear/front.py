"""The dense projections around an attention op, which take most of a layer's time."""

import torch
from torch import Tensor

from meshgraph.ops.linear.gradient import Product, matmul
from meshgraph.ops.runtime.backends import choose_backend
from meshgraph.ops.runtime.modes import autocast_dtype

_BACKENDS = ("torch", "cpu")
_MIN_PRODUCTS = 6_000_000  # below this, a call from Python costs more than the kernel saves
_THIN = 64  # a matrix with fewer columns takes PyTorch about as long as one with this many


def _cost(x: Tensor, inputs: int, outputs: int) -> int:
    """The number of multiplications, where a thin matrix counts as a wider one."""
    rows = x.numel() // max(inputs, 1)
    return rows * max(inputs, _THIN) * max(outputs, _THIN)


def _suits_kernel(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    outputs, inputs = weight.shape
    if not torch.compiler.is_compiling() and _cost(x, inputs, outputs) < _MIN_PRODUCTS:
        return False
    tensors = (x, weight) if bias is None else (x, weight, bias)
    return (
        choose_backend("auto", _BACKENDS, *tensors) == "cpu"
        and all(tensor.dtype == torch.float32 for tensor in tensors)
        and x.layout == torch.strided
        and x.shape[-1] == inputs
        and (bias is None or bias.shape == (outputs,))
        and not autocast_dtype(x)
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """:func:`torch.nn.functional.linear`, faster for large float32 inputs on the CPU."""
    if not _suits_kernel(x, weight, bias):
        return torch.nn.functional.linear(x, weight, bias)
    if x.dim() == 2:
        return matmul(Product(x, weight.T, bias))
    outputs, inputs = weight.shape
    out = matmul(Product(x.reshape(-1, inputs), weight.T, bias))
    return out.view(*x.shape[:-1], outputs)
