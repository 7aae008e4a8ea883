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

type Scalars = Any  # flat memory, read one number at a time
type Matrix = Any  # [splits, rows, columns]; an item is WIDTH columns of a row
type Panels = Any  # [threads, _PANEL_DEPTH, WIDTH]: each thread's copy of a part of a matrix

LANES = REGISTER_BITS // 32
WIDTH = LANES * REGISTER_COUNT // 8
"""The columns of a tile. A tile's six rows of sums take three quarters of the registers."""

_TILE_ROWS = 6
_PANEL_DEPTH = 128  # rows of the right matrix in a panel, which stays in L1
_BAND_ROWS = 264  # rows of the left matrix that a task multiplies with each panel
_MAX_SPLITS = 16
_MIN_SPLIT_DEPTH = 4 * _PANEL_DEPTH
_PRODUCTS_PER_UNIT_OF_WORK = 8  # multiply-adds here are that much faster than in other kernels
_BEATS_MKL = REGISTER_BITS == 512 and binding.get_host_cpu_name().startswith("znver")


@inline
def _multiply_panel(
    a: Scalars,
    step: int,
    inner_step: int,
    panel: Panels,
    bias: Matrix,
    out: Matrix,
    rows: int,
    depth: int,
    accumulate: bool,
) -> None:
    """``out[0] = a @ panel[0] + bias``, or with ``accumulate``, ``out[0] += a @ panel[0]``.

    A tile's six rows are spelled out, so that their sums stay in registers.
    """
    for row0 in range(0, rows, _TILE_ROWS):
        # Past the end, the last row is repeated: it is computed and stored several times.
        row1 = min(row0 + 1, rows - 1)
        row2 = min(row0 + 2, rows - 1)
        row3 = min(row0 + 3, rows - 1)
        row4 = min(row0 + 4, rows - 1)
        row5 = min(row0 + 5, rows - 1)

        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = bias[0] if bias else full(out, 0)
        if accumulate:
            sum0 = out[0, row0]
            sum1 = out[0, row1]
            sum2 = out[0, row2]
            sum3 = out[0, row3]
            sum4 = out[0, row4]
            sum5 = out[0, row5]

        for k in range(depth):
            panel_row = panel[0, k]
            a_column = starting_at(a, k * inner_step)
            sum0 += a_column[row0 * step] * panel_row
            sum1 += a_column[row1 * step] * panel_row
            sum2 += a_column[row2 * step] * panel_row
            sum3 += a_column[row3 * step] * panel_row
            sum4 += a_column[row4 * step] * panel_row
            sum5 += a_column[row5 * step] * panel_row

        out[0, row0] = sum0
        out[0, row1] = sum1
        out[0, row2] = sum2
        out[0, row3] = sum3
        out[0, row4] = sum4
        out[0, row5] = sum5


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
    """``out[0] = a @ b[0] + bias``, with ``panel[0]`` as scratch.

    ``a`` is ``[rows, depth]``, with the row stride ``step`` and the column stride ``inner_step``.
    """
    for first in range(0, depth, _PANEL_DEPTH):
        a_part = starting_at(a, first * inner_step)
        panel_depth = min(_PANEL_DEPTH, depth - first)
        for column in range(0, b.size, WIDTH):
            for k in range(panel_depth):
                panel[0, k] = b[0, first + k, column]

            out_part = starting_at(out, (0, 0, column))
            # An absent bias is a null pointer, and must stay one, so it gets no offset.
            bias_part = starting_at(bias, (0, 0, column if bias else 0))
            if b.size - column > LANES:
                _multiply_panel(
                    a_part,
                    step,
                    inner_step,
                    panel,
                    bias_part,
                    out_part,
                    rows,
                    panel_depth,
                    accumulate=first > 0,
                )
            else:  # the last columns fit in one register
                _multiply_panel(
                    a_part,
                    step,
                    inner_step,
                    reblock(panel, 1, LANES),
                    reblock(bias_part, 1, LANES),
                    reblock(out_part, 1, LANES),
                    rows,
                    panel_depth,
                    accumulate=first > 0,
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
    """A task takes one of the ``bands`` of rows, and one of the ``splits`` of the inner sum."""
    split, band = divmod(task, bands)
    first_row = band * rows // bands
    end_row = (band + 1) * rows // bands
    first_term = split * depth // splits
    end_term = (split + 1) * depth // splits
    multiply(
        a=starting_at(a, first_row * step + first_term * inner_step),
        step=step,
        inner_step=inner_step,
        b=starting_at(b, (0, first_term)),
        bias=bias,
        out=starting_at(out, (split, first_row)),
        panel=starting_at(panels, thread),
        rows=end_row - first_row,
        depth=end_term - first_term,
    )


KINDS = {
    "Scalars": Array(torch.float32, 1),
    "Matrix": Array(torch.float32, 3, (1, WIDTH), clipped=True),
    "Panels": Array(torch.float32, 3, (1, WIDTH)),
}
"""The array types of a kernel that calls :func:`multiply`."""


def allocate_panels(like: Tensor, threads: int) -> Tensor:
    """The scratch of :func:`multiply`, for each thread."""
    return like.new_empty(threads, _PANEL_DEPTH, WIDTH)


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_product, **KINDS)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """``a @ b + bias``. ``a`` may have any strides."""
    rows, depth = a.shape
    columns = b.shape[1]
    products = rows * depth * columns
    if not _BEATS_MKL or a.dtype != torch.float32 or products == 0:
        out = allocate(a, (rows, columns))
        return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)

    bands = -(-rows // _BAND_ROWS)
    if bias is None:
        # A weight's gradient has few rows and a long sum, so the tasks split the sum (split-K).
        splits = max(1, min(_MAX_SPLITS // bands, depth // _MIN_SPLIT_DEPTH))
    else:
        splits = 1
        bias = dense_rows(bias)

    threads = thread_count(products // _PRODUCTS_PER_UNIT_OF_WORK)
    bands_for_all_threads = -(-threads // splits)
    tiles = -(-rows // _TILE_ROWS)
    bands = max(bands, min(bands_for_all_threads, tiles))

    out = allocate(a, (splits, rows, columns) if splits > 1 else (rows, columns))
    panels = allocate_panels(a, threads)
    sizes = (rows, depth, bands, splits)
    _kernel()(splits * bands, threads, a, *a.stride(), dense_rows(b), bias, out, panels, *sizes)
    return out.sum(0) if splits > 1 else out
