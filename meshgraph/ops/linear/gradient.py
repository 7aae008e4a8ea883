"""The matrix product as a custom op, with its gradient."""

from typing import Any, NamedTuple

from torch import Tensor

from meshgraph.ops.runtime.backends import load_kernels
from meshgraph.ops.runtime.custom_op import CustomOp


class Product(NamedTuple):
    """``left @ right + bias``."""

    left: Tensor
    right: Tensor
    bias: Tensor | None


class _Gradients(NamedTuple):
    left: Tensor | None
    right: Tensor | None
    bias: Tensor | None


def _forward(product: Product) -> Tensor:
    return load_kernels("cpu", "linear").matmul(product.left, product.right, product.bias)


def _fake(product: Product) -> Tensor:
    return product.left.new_empty(product.left.shape[0], product.right.shape[1])


def _setup(ctx: Any, product: Product, out: Tensor) -> None:
    ctx.save_for_backward(product.left, product.right)


def _backward(ctx: Any, grad: Tensor) -> _Gradients:
    left, right = ctx.saved_tensors
    needs_left, needs_right, *needs_bias = ctx.needs_input_grad
    grad_left = matmul(Product(grad, right.T, bias=None)) if needs_left else None

    # This gradient is made in the layout of the weight itself, which spares autograd a copy.
    if not needs_right:
        grad_right = None
    elif right.stride(1) == 1:
        grad_right = matmul(Product(left.T, grad, bias=None))
    else:
        grad_right = matmul(Product(grad.T, left, bias=None)).T

    grad_bias = grad.sum(0) if any(needs_bias) else None
    return _Gradients(grad_left, grad_right, grad_bias)


matmul = CustomOp("matmul", _forward, _fake, _setup, _backward)
