"""The graph that a semantic network is built on."""

from typing import NamedTuple

from torch import Tensor
from torch_geometric.data import Data

from meshgraph.graphs import Skeleton

type Topology = Skeleton | str | Data | Tensor


class NetworkGraph(NamedTuple):
    """A :data:`Topology` in one form. ``skeleton`` is ``None`` if it was given as bare edges."""

    edge_index: Tensor
    num_nodes: int
    skeleton: Skeleton | None = None


def resolve_topology(topology: Topology) -> NetworkGraph:
    if isinstance(topology, Skeleton | str):
        skeleton = Skeleton.named(topology)
        return NetworkGraph(skeleton.edge_index, len(skeleton), skeleton)
    if isinstance(topology, Data):
        return NetworkGraph(topology.edge_index, topology.num_nodes)
    if isinstance(topology, Tensor):
        return NetworkGraph(topology, num_nodes=int(topology.max()) + 1)
    raise TypeError(
        f"expected a Skeleton, its name, a Data or an edge_index, got {type(topology).__name__}"
    )
