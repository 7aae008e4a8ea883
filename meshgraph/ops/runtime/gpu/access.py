"""How the Triton kernels read and write strided tensors ``[samples, rows, heads, ...]``."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

type View = Any
"""A tensor, and its strides from sample to sample, from row to row and from head to head.

It is a plain tuple, because Triton rebuilds every named one at each launch.

A record that mixes views with numbers or ``None`` should end in a field that is always ``None``.
Otherwise Triton 3.6 can lose a view's strides of 1 inside a loop, and fail to compile.
"""

LOWEST = tl.constexpr(-3e38)
"""Where a running maximum starts. It is finite, so that a row of -inf gives zeros and not NaN."""


class Place(NamedTuple):
    """Inside a kernel, indices into a ``View`` that broadcast together."""

    sample: tl.tensor
    row: tl.tensor
    """A node or an edge."""
    head: tl.tensor
    mask: tl.tensor
    """Which entries exist. The others read as zero and are not written."""


def with_strides(tensor: Tensor | None, rank: int) -> View | None:
    """A tensor as kernels take it. One of fewer than ``rank`` dimensions is broadcast."""
    if tensor is None:
        return None
    strides = (0,) * (rank - tensor.dim()) + tensor.stride()
    return tensor, *strides[:3]


@triton.jit
def address(strided: tl.tuple, sample: tl.tensor, row: tl.tensor, head: tl.tensor) -> tl.tensor:
    """Pointers into a ``View``. Offsets are 64-bit, since tensors may pass 2^31 elements."""
    start, sample_stride, row_stride, head_stride = strided
    offset = sample.to(tl.int64) * sample_stride + row.to(tl.int64) * row_stride
    return start + offset + head.to(tl.int64) * head_stride


@triton.jit
def _channels(
    strided: tl.tuple,
    sample: tl.tensor,
    node: tl.tensor,
    head: tl.tensor,
    mask: tl.tensor,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tuple:
    """Pointers to the heads' channels, along a new last axis, and their mask."""
    channel = tl.arange(0, WIDTH)
    pointers = tl.expand_dims(address(strided, sample, node, head), -1) + channel
    return pointers, tl.expand_dims(mask, -1) & (channel < C)


@triton.jit
def load(
    strided: tl.tuple,
    sample: tl.tensor,
    node: tl.tensor,
    head: tl.tensor,
    mask: tl.tensor,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Heads of ``C`` channels along a new last axis, padded with zeros to ``WIDTH``."""
    pointers, valid = _channels(strided, sample, node, head, mask, C, WIDTH)
    return tl.load(pointers, valid, 0.0)


@triton.jit
def store(
    strided: tl.tuple,
    sample: tl.tensor,
    node: tl.tensor,
    head: tl.tensor,
    mask: tl.tensor,
    values: tl.tensor,
    C: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Writes the first ``C`` of each head's ``WIDTH`` values."""
    pointers, valid = _channels(strided, sample, node, head, mask, C, WIDTH)
    tl.store(pointers, values, valid)


@triton.jit
def load_scalars(strided: tl.tuple, at: Place, COLUMN: tl.constexpr = 0) -> tl.tensor:
    """One number for each head. ``COLUMN`` indexes a fourth dimension."""
    return tl.load(address(strided, at.sample, at.row, at.head) + COLUMN, at.mask, 0)


@triton.jit
def store_scalars(
    strided: tl.tuple, at: Place, values: tl.tensor, COLUMN: tl.constexpr = 0
) -> None:
    tl.store(address(strided, at.sample, at.row, at.head) + COLUMN, values, at.mask)


@triton.jit
def dropout(inputs: tl.tuple, values: tl.tensor, edge: Place) -> tl.tensor:
    """Applies the edges' mask ``inputs.keep``, if there is one, and ``inputs.keep_scale``."""
    if inputs.keep is not None:
        kept = load_scalars(inputs.keep, edge) != 0
        values = tl.where(kept, values * inputs.keep_scale, 0.0)
    return values
