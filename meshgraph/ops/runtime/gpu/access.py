"""How the Triton kernels read and write strided tensors."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

LOWEST = tl.constexpr(-3e38)
"""Where a running maximum starts. It is finite, so that a row of -inf gives zeros and not NaN."""


def view(tensor: Tensor | None, rank: int) -> Any:
    """A tensor of up to ``rank`` dimensions, with the strides of the first three."""
    if tensor is None:
        return None
    return tensor, *((0,) * (rank - tensor.dim()) + tensor.stride())[:3]


@triton.jit
def address(strided: tl.tuple, b: tl.tensor, row: tl.tensor, head: tl.tensor) -> tl.tensor:
    """Pointers into a :func:`view`. Offsets are 64-bit, since tensors may pass 2^31 elements."""
    offset = b.to(tl.int64) * strided[1] + row.to(tl.int64) * strided[2]
    return strided[0] + offset + head.to(tl.int64) * strided[3]


@triton.jit
def features(
    strided: tl.tuple,
    b: tl.tensor,
    node: tl.tensor,
    head: tl.tensor,
    mask: tl.tensor,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tuple:
    """Pointers to heads of ``C`` channels, along a new last axis of ``WIDTH``, and their mask."""
    channel = tl.arange(0, WIDTH)
    pointers = tl.expand_dims(address(strided, b, node, head), -1) + channel
    return pointers, tl.expand_dims(mask, -1) & (channel < C)


@triton.jit
def load(
    strided: tl.tuple,
    b: tl.tensor,
    node: tl.tensor,
    head: tl.tensor,
    mask: tl.tensor,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    pointers, valid = features(strided, b, node, head, mask, C, WIDTH)
    return tl.load(pointers, valid, 0.0)


@triton.jit
def store(
    strided: tl.tuple,
    b: tl.tensor,
    node: tl.tensor,
    head: tl.tensor,
    mask: tl.tensor,
    values: tl.tensor,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    pointers, valid = features(strided, b, node, head, mask, C, WIDTH)
    tl.store(pointers, values, valid)


@triton.jit
def dropout(
    keep: tl.tuple,
    keep_scale: tl.tensor,
    values: tl.tensor,
    b: tl.tensor,
    edge: tl.tensor,
    head: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """Applies the edges' dropout mask, if there is one."""
    if keep is not None:
        values = tl.where(
            tl.load(address(keep, b, edge, head), mask, 0) != 0, values * keep_scale, 0.0
        )
    return values
