"""SemGCN, the network that SGAT is compared with."""

import torch
from torch import Tensor, nn

from meshgraph.geometry.kinematics import parents_first
from meshgraph.graphs import Skeleton
from meshgraph.models.lifting.semantic_unit import SemanticUnit, Topology, resolve_topology
from meshgraph.nn import SemanticGraphConv
from meshgraph.nn.message_passing.edges import Graph

_H36M_PAIRS = (2, 3, 5, 6, 1, 4, 0, 7, 8, 9, 14, 15, 11, 12, 10, 13)
_MAX_DENSE_KEYS = 128


def _pairs(skeleton: Skeleton | None, nodes: int) -> Tensor:
    """The nodes that are pooled together, ``[P, 2]``: SemGCN's own pairs on its own skeleton."""
    order = list(range(nodes)) if skeleton is None else parents_first(skeleton.parents)
    order = list(_H36M_PAIRS) if skeleton == Skeleton.named("h36m16") else order
    return torch.tensor(order + order[-1:] * (nodes % 2)).view(-1, 2)


def rectified_mix(asks: Tensor, offers: Tensor, values: Tensor) -> Tensor:
    """``relu(asks + offers.mT) @ values`` for ``[B, N, 1]``, ``[B, P, 1]`` and ``[B, P, C]``.

    The keys that count for a query are those whose offer is above a threshold. So on large graphs,
    running sums over the sorted keys replace the ``N x P`` matrix.
    """
    if offers.shape[1] <= _MAX_DENSE_KEYS:
        return (asks + offers.mT).relu() @ values
    offers, order = offers.sort(dim=1, descending=True)
    values = values.take_along_dim(order, 1)
    sums = nn.functional.pad(torch.cat([values, offers * values], -1).cumsum(1), (0, 0, 1, 0))
    counted = torch.searchsorted(-offers.squeeze(-1), asks.squeeze(-1).contiguous())
    plain, weighted = sums.take_along_dim(counted.unsqueeze(-1), 1).chunk(2, -1)
    return asks * plain + weighted


class NonLocalBlock(nn.Module):
    """Non-local attention in its concatenation form, over keys that are max-pooled in pairs."""

    pairs: Tensor

    def __init__(self, channels: int, pairs: Tensor, num_nodes: int) -> None:
        super().__init__()
        self.num_nodes, inner = num_nodes, max(1, channels // 2)
        self.register_buffer("pairs", pairs, persistent=False)
        self.query, self.key, self.value = (nn.Linear(channels, inner) for _ in range(3))
        self.score = nn.Linear(2 * inner, 1, bias=False)
        self.out, self.norm = nn.Linear(inner, channels), nn.BatchNorm1d(channels)
        for lin in (self.query, self.key, self.value, self.out):
            nn.init.kaiming_normal_(lin.weight)
            nn.init.zeros_(lin.bias)
        nn.init.kaiming_normal_(self.score.weight)
        nn.init.zeros_(self.norm.weight)  # the block starts as the identity

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        graphs = x.reshape(-1, self.num_nodes, x.shape[-1])
        keys, values = (
            torch.maximum(*(h.index_select(1, side) for side in self.pairs.T))
            for h in (self.key(graphs), self.value(graphs))
        )
        for_query, for_key = self.score.weight.T.chunk(2)
        mixed = rectified_mix(self.query(graphs) @ for_query, keys @ for_key, values) / len(
            self.pairs
        )
        return x + self.norm(self.out(mixed).flatten(0, 1)).view(x.shape)


class ResidualBlock(nn.Module):
    def __init__(self, first: SemanticUnit, second: SemanticUnit) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        return x + self.second(self.first(x, edge_index), edge_index)


class SemGCN(nn.Module):
    """The network of "Semantic Graph Convolutional Networks for 3D Human Pose Regression" (Zhao et
    al., CVPR 2019): 267,343 parameters on ``h36m16``, and 434,703 with non-local blocks.

    Its shapes, and the arguments that they share, are those of :class:`~meshgraph.models.SGATNet`.

    Args:
        non_local: Whether a non-local block follows the input layer and each residual block.

    Example:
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
        self.skeleton, edges, nodes = resolve_topology(skeleton)

        def conv(inputs: int, outputs: int) -> SemanticGraphConv:
            layer = SemanticGraphConv(inputs, outputs, edges, channelwise=False, num_nodes=nodes)
            # As published: Xavier over both matrices as one [2, in, out] tensor, which is small.
            if inputs > 0:
                nn.init.xavier_uniform_(layer.weight.transpose(0, 1), gain=2**0.5)
            nn.init.uniform_(layer.bias, -(outputs**-0.5), outputs**-0.5)
            return layer

        def unit(inputs: int) -> SemanticUnit:
            return SemanticUnit(conv(inputs, channels), nn.ReLU(), dropout)

        self.layers = nn.ModuleList()
        for depth in range(blocks + 1):
            self.layers.append(
                ResidualBlock(unit(channels), unit(channels)) if depth else unit(in_channels)
            )
            if non_local:
                self.layers.append(NonLocalBlock(channels, _pairs(self.skeleton, nodes), nodes))
        self.output = conv(channels, out_channels)

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x, edge_index)
        return self.output(x, edge_index)
