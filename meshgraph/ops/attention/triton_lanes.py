"""How a program of the edge kernels walks its share of a graph.

A program works on a tile of lanes x heads x channels. Usually each lane is a node and takes one of
its edges at a time. A hub (a node of high degree) would stall its tile for thousands of steps, so
it has a program for each head, whose lanes share its edges and are summed at the end. Hubs'
programs come first in the same launch.

A ``Place`` here has one sample, a row for each lane, a group of heads and a mask of lanes x heads.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from meshgraph.ops.pattern.adjacency import HUB_DEGREE
from meshgraph.ops.runtime.gpu import access
from meshgraph.ops.runtime.gpu.access import Place

_HUB_DEGREE = tl.constexpr(HUB_DEGREE)


@dataclass(frozen=True, eq=False)  # hashed by identity, since Triton hashes it at every launch
class Tile:
    """What a kernel is compiled for."""

    kind: tl.constexpr
    """The kind of score: ``DOT``, ``GAT`` or ``GAT_V2``."""
    heads: tl.constexpr
    channels: tl.constexpr
    width: tl.constexpr
    """The channels, rounded up to a power of two."""
    lanes: tl.constexpr
    group: tl.constexpr
    """The heads that one program takes."""
    hub: tl.constexpr
    """Whether all lanes work on one node."""


class Rows(NamedTuple):
    """An ``Adjacency``, and the batch that it is walked for."""

    ptr: Tensor
    neighbour: Tensor
    edge: Tensor
    hubs: Tensor | None
    nodes: int
    samples: int


@triton.jit
def run_pass(
    rows: Rows,
    inputs: tl.tuple,
    outputs: tl.tuple,
    hub_tasks: tl.tensor,
    PASS: tl.constexpr,
    TILE: tl.constexpr,
    HUB_TILE: tl.constexpr,
) -> None:
    """The entry of all three passes. A task is a hub or a tile of other nodes, in one sample."""
    program = tl.program_id(0)
    hub_programs = hub_tasks * TILE.heads
    if program < hub_programs:
        if HUB_TILE is not None:
            PASS(program, program // TILE.heads, rows, inputs, outputs, HUB_TILE)
    else:
        program -= hub_programs
        task = hub_tasks + program // ((TILE.heads + TILE.group - 1) // TILE.group)
        PASS(program, task, rows, inputs, outputs, TILE)


@triton.jit
def assign(program: tl.tensor, rows: Rows, TILE: tl.constexpr) -> tl.tuple:
    """The place of the lanes' own nodes, and each lane's first slot and end slot.

    The place's mask says which lanes write their node's result.
    """
    groups: tl.constexpr = (TILE.heads + TILE.group - 1) // TILE.group
    lane = tl.arange(0, TILE.lanes)[:, None]
    head = program % groups * TILE.group + tl.arange(0, TILE.group)[None, :]
    task = program // groups
    if TILE.hub:
        sample = task % rows.samples
        hub = tl.load(rows.hubs + task // rows.samples)
        node = hub + tl.zeros_like(lane)
        first = tl.load(rows.ptr + hub) + lane
        end = tl.load(rows.ptr + hub + 1) + tl.zeros_like(lane)
        writes = lane == 0
    else:
        tiles = tl.cdiv(rows.nodes, TILE.lanes)
        sample = task // tiles
        node = task % tiles * TILE.lanes + lane
        first = tl.load(rows.ptr + node, node < rows.nodes, 0)
        end = tl.load(rows.ptr + node + 1, node < rows.nodes, 0)
        writes = node < rows.nodes
        if rows.hubs is not None:  # hubs are left to their own programs
            writes &= end - first <= _HUB_DEGREE
            end = tl.where(writes, end, first)
    return Place(sample, node, head, for_heads(writes, head, TILE)), first, end


@triton.jit
def for_heads(mask: tl.tensor, head: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Broadcasts a mask of lanes to ``[lanes, group]``, and masks out padding heads."""
    if TILE.heads % TILE.group:
        mask = mask & (head < TILE.heads)
    return tl.broadcast_to(mask, (TILE.lanes, TILE.group))


@triton.jit
def with_edges(own: Place, first: tl.tensor, end: tl.tensor, TILE: tl.constexpr) -> Place:
    """The place of the lanes' own nodes, for the lanes that have edges."""
    return Place(own.sample, own.row, own.head, for_heads(first < end, own.head, TILE))


@triton.jit
def step(rows: Rows, own: Place, slot: tl.tensor, end: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """The places of each lane's neighbour in ``slot``, and of the edge to it."""
    neighbour = tl.load(rows.neighbour + slot, slot < end, 0)
    edge = tl.load(rows.edge + slot, slot < end, 0)
    active = for_heads(slot < end, own.head, TILE)
    return Place(own.sample, neighbour, own.head, active), Place(own.sample, edge, own.head, active)


@triton.jit
def merge(values: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Gives every lane of a hub the sum over its lanes."""
    if TILE.hub:
        values = tl.broadcast_to(tl.sum(values, 0, keep_dims=True), values.shape)
    return values


@triton.jit
def load_heads(tensor: tl.tuple, at: Place, TILE: tl.constexpr) -> tl.tensor:
    """``[lanes, group, width]`` in float32, and zeros where the place is masked."""
    values = access.load(tensor, at.sample, at.row, at.head, at.mask, TILE.channels, TILE.width)
    return values.to(tl.float32)


@triton.jit
def store_heads(tensor: tl.tuple, at: Place, values: tl.tensor, TILE: tl.constexpr) -> None:
    access.store(tensor, at.sample, at.row, at.head, at.mask, values, TILE.channels, TILE.width)
