"""How a program of the edge kernels walks its share of a graph.

A program works on a tile of lanes x heads x channels. Usually each lane is a node and takes one of
its edges at a time. A hub would hold its tile up for thousands of steps, so it has a program for
each head, whose lanes share its edges and are summed at the end. Hubs' programs come first in the
same launch.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.pattern.adjacency import HUB_DEGREE
from meshgraph.ops.runtime.gpu import access

_HUB_DEGREE = tl.constexpr(HUB_DEGREE)


@dataclass(frozen=True, eq=False)  # Triton hashes it at every launch
class Tile:
    """What a kernel is compiled for."""

    score: tl.constexpr
    heads: tl.constexpr
    channels: tl.constexpr
    width: tl.constexpr
    """The channels, rounded up to a power of two."""
    lanes: tl.constexpr
    group: tl.constexpr
    """The heads that one program takes."""
    hub: tl.constexpr


class Rows(NamedTuple):
    """An ``Adjacency``, and the batch that it is walked for."""

    ptr: Tensor
    neighbour: Tensor
    edge: Tensor
    hubs: Tensor | None
    nodes: int
    samples: int


@triton.jit
def assign(program: tl.tensor, rows: Rows, TILE: tl.constexpr) -> tl.tuple:
    """The lanes' own nodes, as a place, and the range of slots that each lane walks.

    A place is a sample, each lane's row, the heads, and a mask of lanes x heads. This one's mask
    says which lanes write their node's result.
    """
    groups: tl.constexpr = (TILE.heads + TILE.group - 1) // TILE.group
    lane = tl.arange(0, TILE.lanes)[:, None]
    head = program % groups * TILE.group + tl.arange(0, TILE.group)[None, :]
    task = program // groups
    if TILE.hub:
        sample = task % rows.samples
        hub = tl.load(rows.hubs + task // rows.samples)
        node = hub + 0 * lane
        first = tl.load(rows.ptr + hub) + lane
        end = tl.load(rows.ptr + hub + 1) + 0 * lane
        writes = lane == 0
    else:
        tiles = tl.cdiv(rows.nodes, TILE.lanes)
        sample = task // tiles
        node = task % tiles * TILE.lanes + lane
        first = tl.load(rows.ptr + node, node < rows.nodes, 0)
        end = tl.load(rows.ptr + node + 1, node < rows.nodes, 0)
        writes = node < rows.nodes
        if rows.hubs is not None:
            writes &= end - first <= _HUB_DEGREE
            end = tl.where(writes, end, first)
    return (sample, node, head, for_heads(writes, head, TILE)), first, end


@triton.jit
def for_heads(mask: tl.tensor, head: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """A mask of lanes, for each head that exists."""
    if TILE.heads % TILE.group:
        mask = mask & (head < TILE.heads)
    return tl.broadcast_to(mask, (TILE.lanes, TILE.group))


@triton.jit
def where_used(own: tl.tuple, first: tl.tensor, end: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """The place of the lanes' own nodes, for the lanes that have edges."""
    return own[0], own[1], own[2], for_heads(first < end, own[2], TILE)


@triton.jit
def step(
    rows: Rows, own: tl.tuple, slot: tl.tensor, end: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    """The places of each lane's neighbour in ``slot``, and of the edge to it."""
    neighbour = tl.load(rows.neighbour + slot, slot < end, 0)
    edge = tl.load(rows.edge + slot, slot < end, 0)
    active = for_heads(slot < end, own[2], TILE)
    return (own[0], neighbour, own[2], active), (own[0], edge, own[2], active)


@triton.jit
def merge(values: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Gives every lane of a hub the sum over its lanes."""
    if TILE.hub:
        values = tl.broadcast_to(tl.sum(values, 0, keep_dims=True), values.shape)
    return values


@triton.jit
def load_heads(tensor: tl.tuple, at: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    """``[lanes, group, width]`` in float32, and zeros where the place is masked."""
    values = access.load(tensor, at[0], at[1], at[2], at[3], TILE.channels, TILE.width)
    return values.to(tl.float32)


@triton.jit
def store_heads(tensor: tl.tuple, at: tl.tuple, values: tl.tensor, TILE: tl.constexpr) -> None:
    access.store(tensor, at[0], at[1], at[2], at[3], values, TILE.channels, TILE.width)


@triton.jit
def load_scalars(tensor: tl.tuple, at: tl.tuple, COLUMN: tl.constexpr = 0) -> tl.tensor:
    """``[lanes, group]``, and zeros where the place is masked."""
    return tl.load(access.address(tensor, at[0], at[1], at[2]) + COLUMN, at[3], 0)


@triton.jit
def store_scalars(
    tensor: tl.tuple, at: tl.tuple, values: tl.tensor, COLUMN: tl.constexpr = 0
) -> None:
    tl.store(access.address(tensor, at[0], at[1], at[2]) + COLUMN, values, at[3])
