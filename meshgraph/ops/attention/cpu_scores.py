"""What the CPU's attention kernels share: the types of their arguments, and parts of the scores.

A kernel's annotations name the types that ``cpu._kernel`` compiles it for.
"""

from __future__ import annotations

from typing import Any

from meshgraph.ops.runtime.cpu.kernel import inline
from meshgraph.ops.runtime.cpu.vector import where_above

type Index = Any  # a vector of int32
type Nodes = Any  # [B, N, H, C]; an item is a group of heads
type Edges = Any  # [B, E, H]; an item has one number for each head of a group
type Mask = Any  # like Edges, of booleans
type Vectors = Any  # like Nodes, but never of half precision
type Kind = Any  # DOT, GAT or GAT_V2, as a constant, so that the branches on it cost nothing

EDGES_PER_NODE = 8
"""A typical degree. It turns a prefetch distance in edges into one in nodes."""


@inline
def leaky_relu(x: Any, negative_slope: float) -> Any:
    return where_above(x, 0, x, x * negative_slope)


@inline
def leaky_relu_derivative(x: Any, negative_slope: float) -> Any:
    return where_above(x, 0, 1, negative_slope)


@inline
def gatv2_sums(query: Any, key: Any, edge_features: Nodes, at: tuple[int, int, int]) -> Any:
    """What GATv2 passes to its leaky ReLU, for the edge ``at``."""
    return query + key + edge_features[at] if edge_features else query + key
