"""Matrix products in float32, for CPUs on which PyTorch's own run at half speed.

PyTorch's MKL leaves AVX-512 unused on AMD. oneDNN uses it, but generates code for each new shape,
which costs a millisecond whenever a batch has another number of nodes.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from llvmlite import binding
from torch import Tensor

from meshgraph.ops.runtime.cpu.array import Array, full, reblock, starting_at
from meshgraph.ops.runtime.cpu.kernel import Kernel, inline, thread_count
from meshgraph.ops.runtime.cpu.vector import REGISTER_BITS, REGISTER_COUNT
from meshgraph.ops.runtime.memory import allocate, dense_rows

type Scalars = Any
type Matrix = Any
type Panels = Any

LANES = REGISTER_BITS // 32
WIDTH = LANES * REGISTER_COUNT // 8
"""The columns of a tile. Six rows of them take three quarters of the registers."""

_DEPTH, _ROWS = 128, 264  # a panel of the right matrix stays in L1 while this many rows meet it
_MOST_SPLITS = 16
_BEATS_MKL = REGISTER_BITS == 512 and binding.get_host_cpu_name().startswith("znver")


@inline
def _tiles(
    a: Scalars,
    step: int,
    inner_step: int,
    b: Any,
    out: Any,
    rows: int,
    depth: int,
    start: Any,
    add: bool,
) -> None:
    for m in range(0, rows, 6):
        # Past the end, the last row is repeated: it is computed and stored several times.
        m1, m2, m3 = min(m + 1, rows - 1), min(m + 2, rows - 1), min(m + 3, rows - 1)
        m4, m5 = min(m + 4, rows - 1), min(m + 5, rows - 1)
        c0 = c1 = c2 = c3 = c4 = c5 = start[0] if start else full(out, 0)
        if add:
            c0, c1, c2, c3, c4, c5 = (
                out[0, m],
                out[0, m1],
                out[0, m2],
                out[0, m3],
                out[0, m4],
                out[0, m5],
            )
        for k in range(depth):
            row, column = b[0, k], starting_at(a, k * inner_step)
            c0 += column[m * step] * row
            c1 += column[m1 * step] * row
            c2 += column[m2 * step] * row
            c3 += column[m3 * step] * row
            c4 += column[m4 * step] * row
            c5 += column[m5 * step] * row
        out[0, m], out[0, m1], out[0, m2], out[0, m3], out[0, m4], out[0, m5] = (
            c0,
            c1,
            c2,
            c3,
            c4,
            c5,
        )


@inline
def multiply(
    a: Scalars,
    step: int,
    inner_step: int,
    b: Matrix,
    bias: Matrix,
    out: Matrix,
    panel: Panels,
    rows: int,
    depth: int,
) -> None:
    """``out[0] = a @ b[0] + bias``, where ``a`` has the strides ``step`` and ``inner_step``."""
    for first in range(0, depth, _DEPTH):
        left, count = starting_at(a, first * inner_step), min(_DEPTH, depth - first)
        for n in range(0, b.size, WIDTH):
            for k in range(count):
                panel[0, k] = b[0, first + k, n]
            part, start = starting_at(out, (0, 0, n)), starting_at(bias, (0, 0, n if bias else 0))
            if b.size - n > LANES:
                _tiles(left, step, inner_step, panel, part, rows, count, start, first > 0)
            else:
                thin, seed = reblock(part, 1, LANES), reblock(start, 1, LANES)
                _tiles(
                    left,
                    step,
                    inner_step,
                    reblock(panel, 1, LANES),
                    thin,
                    rows,
                    count,
                    seed,
                    first > 0,
                )


def _product(
    task: int,
    thread: int,
    a: Scalars,
    step: int,
    inner_step: int,
    b: Matrix,
    bias: Matrix,
    out: Matrix,
    panels: Panels,
    rows: int,
    depth: int,
    bands: int,
    splits: int,
) -> None:
    split, band = divmod(task, bands)
    m, k = band * rows // bands, split * depth // splits
    multiply(
        starting_at(a, m * step + k * inner_step), step, inner_step, starting_at(b, (0, k)), bias,
        starting_at(out, (split, m)), starting_at(panels, thread),
        (band + 1) * rows // bands - m, (split + 1) * depth // splits - k,
    )  # fmt: skip


KINDS = {
    "Scalars": Array(torch.float32, 1),
    "Matrix": Array(torch.float32, 3, (1, WIDTH), clipped=True),
    "Panels": Array(torch.float32, 3, (1, WIDTH)),
}


def allocate_panels(like: Tensor, threads: int) -> Tensor:
    return like.new_empty(threads, _DEPTH, WIDTH)


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_product, **KINDS)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """``a @ b + bias``. ``a`` may have any strides."""
    (rows, depth), columns = a.shape, b.shape[1]
    if not _BEATS_MKL or a.dtype != torch.float32 or not rows * depth * columns:
        out = allocate(a, (rows, columns))
        return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)
    bands = -(-rows // _ROWS)
    # A weight's gradient has few rows and a long sum, so the sum is what gets shared out.
    splits = max(1, min(_MOST_SPLITS // bands, depth // (4 * _DEPTH))) if bias is None else 1
    out = allocate(a, (splits, rows, columns) if splits > 1 else (rows, columns))
    threads = thread_count(rows * depth * columns // 8)
    bands = max(bands, min(-(-threads // splits), -(-rows // 6)))
    _kernel()(
        splits * bands, threads, a, *a.stride(), dense_rows(b),
        bias if bias is None else dense_rows(bias),
        out, allocate_panels(a, threads), rows, depth, bands, splits,
    )  # fmt: skip
    return out.sum(0) if splits > 1 else out
