"""SemGCN's non-local block, through which every node sees the whole graph."""

import torch
from torch import Tensor, nn

from meshgraph.geometry.kinematics import parents_first
from meshgraph.graphs import Skeleton
from meshgraph.models.lifting.topology import NetworkGraph
from meshgraph.nn.message_passing.edges import Graph

_H36M16_PAIRS = ((2, 3), (5, 6), (1, 4), (0, 7), (8, 9), (14, 15), (11, 12), (10, 13))
_MAX_DENSE_KEYS = 128  # up to this many keys, the whole score matrix is built


def pooled_pairs(graph: NetworkGraph) -> Tensor:
    """The nodes that are pooled together, ``[P, 2]``: SemGCN's own pairs on its own skeleton."""
    if graph.skeleton == Skeleton.named("h36m16"):
        return torch.tensor(_H36M16_PAIRS)

    if graph.skeleton is None:
        order = list(range(graph.num_nodes))
    else:
        order = list(parents_first(graph.skeleton.parents))
    if len(order) % 2:
        order.append(order[-1])  # the odd node out is paired with itself
    return torch.tensor(order).view(-1, 2)


def rectified_mix(query_scores: Tensor, key_scores: Tensor, values: Tensor) -> Tensor:
    """``relu(query_scores + key_scores.mT) @ values``.

    The ReLU keeps the keys whose score is above minus the query's. So on large graphs, running sums
    over the sorted keys replace the ``N x P`` matrix.

    Args:
        query_scores: ``[B, N, 1]``.
        key_scores: ``[B, P, 1]``.
        values: ``[B, P, C]``.
    """
    if key_scores.shape[1] <= _MAX_DENSE_KEYS:
        return (query_scores + key_scores.mT).relu() @ values

    key_scores, order = key_scores.sort(dim=1, descending=True)
    values = values.take_along_dim(order, 1)
    terms = torch.cat([values, key_scores * values], -1)
    running_sums = nn.functional.pad(terms.cumsum(1), (0, 0, 1, 0))  # row k sums the best k keys

    thresholds = query_scores.squeeze(-1).contiguous()
    num_active_keys = torch.searchsorted(-key_scores.squeeze(-1), thresholds)
    sums = running_sums.take_along_dim(num_active_keys.unsqueeze(-1), 1)
    value_sums, scored_value_sums = sums.chunk(2, -1)
    return query_scores * value_sums + scored_value_sums


class NonLocalBlock(nn.Module):
    """Non-local attention in its concatenation form, over keys that are max-pooled in pairs."""

    pairs: Tensor

    def __init__(self, channels: int, pairs: Tensor, num_nodes: int) -> None:
        super().__init__()
        self.num_nodes = num_nodes
        self.register_buffer("pairs", pairs, persistent=False)

        hidden_channels = max(1, channels // 2)
        self.query = nn.Linear(channels, hidden_channels)
        self.key = nn.Linear(channels, hidden_channels)
        self.value = nn.Linear(channels, hidden_channels)
        self.score = nn.Linear(2 * hidden_channels, 1, bias=False)
        self.out = nn.Linear(hidden_channels, channels)
        self.norm = nn.BatchNorm1d(channels)

        for linear in (self.query, self.key, self.value, self.out):
            nn.init.kaiming_normal_(linear.weight)
            nn.init.zeros_(linear.bias)
        nn.init.kaiming_normal_(self.score.weight)
        nn.init.zeros_(self.norm.weight)  # the block starts as the identity

    def _max_pool(self, x: Tensor) -> Tensor:
        """``[B, N, C] -> [B, P, C]``."""
        first, second = self.pairs.T
        return torch.maximum(x.index_select(1, first), x.index_select(1, second))

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        x_batched = x.reshape(-1, self.num_nodes, x.shape[-1])
        key = self._max_pool(self.key(x_batched))
        value = self._max_pool(self.value(x_batched))
        query = self.query(x_batched)

        # score(cat(query, key)) is linear, so it splits into a query's term and a key's term.
        query_weight, key_weight = self.score.weight.T.chunk(2)
        mixed = rectified_mix(query @ query_weight, key @ key_weight, value) / len(self.pairs)

        update = self.norm(self.out(mixed).flatten(0, 1))
        return x + update.view(x.shape)
