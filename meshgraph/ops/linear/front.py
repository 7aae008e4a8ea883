"""The dense projections around an attention op, which take most of a layer's time."""

from typing import Any

import torch
from torch import Tensor

from meshgraph.ops.backends import load_kernels
from meshgraph.ops.custom import CustomOp, autocast_dtype, needs_plain_ops

_LEAST_PRODUCTS = 6_000_000  # below this, a call from Python costs more than the kernel saves


def _forward(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    return load_kernels("cpu", "matmul").matmul(a, b, bias)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), (needs_a, needs_b, *needs_bias) = ctx.saved_tensors, ctx.needs_input_grad
    grad_b = None
    if needs_b:  # in the layout of the weight itself, which spares autograd a copy
        grad_b = _matmul(a.T, grad, None) if b.stride(1) == 1 else _matmul(grad.T, a, None).T
    return (
        _matmul(grad, b.T, None) if needs_a else None,
        grad_b,
        grad.sum(0) if any(needs_bias) else None,
    )


_matmul = CustomOp(
    "matmul", _forward, lambda a, b, _: a.new_empty(a.shape[0], b.shape[1]), _setup, _backward
)


def _cost(x: Tensor, inputs: int, outputs: int) -> int:
    """Products, where a thin matrix counts as a wide one: it takes PyTorch about as long."""
    return x.numel() // max(inputs, 1) * max(inputs, 64) * max(outputs, 64)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """:func:`torch.nn.functional.linear`, faster for large float32 inputs on the CPU."""
    outputs, inputs = weight.shape
    if (
        (torch.compiler.is_compiling() or _cost(x, inputs, outputs) >= _LEAST_PRODUCTS)
        and all(t is None or (t.is_cpu and t.dtype == torch.float32) for t in (x, weight, bias))
        and x.layout == torch.strided
        and x.shape[-1] == inputs
        and (bias is None or bias.shape == (outputs,))
        and not (autocast_dtype(x) or needs_plain_ops())
    ):
        if x.dim() == 2:
            return _matmul(x, weight.T, bias)
        return _matmul(x.reshape(-1, inputs), weight.T, bias).view(*x.shape[:-1], outputs)
    return torch.nn.functional.linear(x, weight, bias)
