"""The step that SGAT and SemGCN networks repeat, and the graph that they are built on."""

from torch import Tensor, nn
from torch_geometric.data import Data

from meshgraph.graphs import Skeleton
from meshgraph.nn import SemanticGraphConv
from meshgraph.nn.fusion.normalization import normalize_and_activate
from meshgraph.nn.message_passing.edges import Graph

type Topology = Skeleton | str | Data | Tensor


def resolve_topology(topology: Topology) -> tuple[Skeleton | None, Tensor, int]:
    """The skeleton if there is one, the edges and the number of nodes."""
    if isinstance(topology, Skeleton | str):
        skeleton = Skeleton.named(topology)
        return skeleton, skeleton.edge_index, len(skeleton)
    if isinstance(topology, Data):
        return None, topology.edge_index, topology.num_nodes
    if isinstance(topology, Tensor):
        return None, topology, int(topology.max()) + 1
    raise TypeError(
        f"expected a Skeleton, its name, a Data or an edge_index, got {type(topology).__name__}"
    )


class SemanticUnit(nn.Module):
    """A semantic graph convolution, batch normalisation over all nodes, and an activation."""

    def __init__(
        self, conv: SemanticGraphConv, activation: nn.Module, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.conv, self.norm = conv, nn.BatchNorm1d(conv.out_channels)
        self.activation, self.dropout = activation, dropout

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        x = self.conv(x, edge_index)
        x = normalize_and_activate(x, self.norm, self.activation)
        return nn.functional.dropout(x, self.dropout, self.training) if self.dropout else x
