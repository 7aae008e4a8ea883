"""The dense projections around an attention op, which take most of a layer's time."""

import torch
from torch import Tensor

from meshgraph.ops.linear.gradient import Product, matmul
from meshgraph.ops.runtime.backends import choose_backend
from meshgraph.ops.runtime.modes import autocast_dtype

_BACKENDS = ("torch", "cpu")
_MIN_COST = 6_000_000  # below this, a call from Python costs more than the kernel saves
_MIN_EFFECTIVE_WIDTH = 64  # PyTorch takes about as long on fewer columns as on this many


def _cost(x: Tensor, in_features: int, out_features: int) -> int:
    """The number of multiplications, where a thin matrix counts as a wider one."""
    rows = x.numel() // max(in_features, 1)
    return rows * max(in_features, _MIN_EFFECTIVE_WIDTH) * max(out_features, _MIN_EFFECTIVE_WIDTH)


def _suits_kernel(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    out_features, in_features = weight.shape
    if not torch.compiler.is_compiling() and _cost(x, in_features, out_features) < _MIN_COST:
        return False
    tensors = (x, weight) if bias is None else (x, weight, bias)
    return (
        choose_backend("auto", _BACKENDS, *tensors) == "cpu"
        and all(tensor.dtype == torch.float32 for tensor in tensors)
        and x.layout == torch.strided
        and x.shape[-1] == in_features
        and (bias is None or bias.shape == (out_features,))
        and not autocast_dtype(x)
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """:func:`torch.nn.functional.linear`, faster for large float32 inputs on the CPU."""
    if not _suits_kernel(x, weight, bias):
        return torch.nn.functional.linear(x, weight, bias)
    if x.dim() == 2:
        return matmul(Product(x, weight.T, bias))
    out_features, in_features = weight.shape
    out = matmul(Product(x.reshape(-1, in_features), weight.T, bias))
    return out.view(*x.shape[:-1], out_features)
