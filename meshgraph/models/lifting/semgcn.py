"""SemGCN, the network that SGAT is compared with."""

from torch import Tensor, nn

from meshgraph.models.lifting.non_local import NonLocalBlock, pooled_pairs
from meshgraph.models.lifting.semantic_unit import SemanticUnit
from meshgraph.models.lifting.topology import NetworkGraph, Topology, resolve_topology
from meshgraph.nn import SemanticGraphConv
from meshgraph.nn.message_passing.edges import Graph


def _published_conv(in_channels: int, out_channels: int, graph: NetworkGraph) -> SemanticGraphConv:
    """A convolution whose channels share their edge weights, initialised as in SemGCN's code."""
    conv = SemanticGraphConv(
        in_channels, out_channels, graph.edge_index, channelwise=False, num_nodes=graph.num_nodes
    )
    if in_channels > 0:  # a lazy layer has no weight to initialise yet
        # Xavier over both matrices as one [2, in, out] tensor, which makes the weights small.
        nn.init.xavier_uniform_(conv.weight.transpose(0, 1), gain=2**0.5)
    bound = out_channels**-0.5
    nn.init.uniform_(conv.bias, -bound, bound)
    return conv


class ResidualBlock(nn.Module):
    """Two units with a residual connection around them."""

    def __init__(self, first: SemanticUnit, second: SemanticUnit) -> None:
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        hidden = self.first(x, edge_index)
        return x + self.second(hidden, edge_index)


class SemGCN(nn.Module):
    """The network of "Semantic Graph Convolutional Networks for 3D Human Pose Regression" (Zhao et
    al., CVPR 2019): 267,343 parameters on ``h36m16``, and 434,703 with non-local blocks.

    Its shapes and its other arguments are those of :class:`~meshgraph.models.SGATNet`.

    Args:
        non_local: Whether a non-local block follows the input layer and each residual block.

    Example:
        >>> import torch
        >>> SemGCN("h36m16", non_local=True)(torch.randn(4, 16, 2)).shape
        torch.Size([4, 16, 3])
    """

    def __init__(
        self,
        skeleton: Topology,
        in_channels: int = 2,
        out_channels: int = 3,
        channels: int = 128,
        blocks: int = 4,
        non_local: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        graph = resolve_topology(skeleton)
        self.skeleton = graph.skeleton

        def unit(unit_in_channels: int) -> SemanticUnit:
            conv = _published_conv(unit_in_channels, channels, graph)
            return SemanticUnit(conv, nn.ReLU(), dropout)

        self.layers = nn.ModuleList()
        for depth in range(blocks + 1):
            if depth == 0:
                self.layers.append(unit(in_channels))
            else:
                self.layers.append(ResidualBlock(unit(channels), unit(channels)))
            if non_local:
                self.layers.append(NonLocalBlock(channels, pooled_pairs(graph), graph.num_nodes))
        self.output = _published_conv(channels, out_channels, graph)

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x, edge_index)
        return self.output(x, edge_index)
