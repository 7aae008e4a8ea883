"""Section 4.2: the decoder and its feedback loop."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import Linear

from meshgraph.models.deformer.ablations import (
    BilinearSampling,
    FullCrossAttention,
    FullSelfAttention,
)
from meshgraph.nn import BodySparseAttention, DeformableMeshAttention
from meshgraph.nn.fusion.projection import project

_SELF = {"sparse": BodySparseAttention, "full": FullSelfAttention}
_CROSS = ("deformable", "bilinear", "full")
_STEP = 0.05  # of the crop, for a unit of the regressor's output


class MLP(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.first, self.second, self.dropout = (
            Linear(inputs, hidden),
            Linear(hidden, outputs),
            dropout,
        )

    def forward(self, x: Tensor) -> Tensor:
        hidden = functional.dropout(
            functional.gelu(project(self.first, x)), self.dropout, self.training
        )
        return project(self.second, hidden)

    def zeroed(self) -> "MLP":
        """Starts by giving 0."""
        for parameter in self.second.parameters():
            parameter.detach().zero_()
        return self


class DecoderLayer(nn.Module):
    r"""Self-attention, cross-attention and a feed-forward block, each followed by LayerNorm; then

    .. math::
        X^{t+1} = X^t + \Psi(\Phi(X^t) \oplus x^t)
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        levels: int,
        points: int,
        feedforward: int,
        dropout: float,
        self_attention: str,
        cross_attention: str,
    ) -> None:
        super().__init__()
        if self_attention not in _SELF or cross_attention not in _CROSS:
            raise ValueError(
                f"self_attention must be one of {list(_SELF)} and cross_attention of {_CROSS}, "
                f"got {self_attention!r} and {cross_attention!r}"
            )
        self.self_attention = _SELF[self_attention](channels, heads)
        self.cross_attention: nn.Module
        if cross_attention == "deformable":
            self.cross_attention = DeformableMeshAttention(channels, heads, levels, points)
        elif cross_attention == "bilinear":
            self.cross_attention = BilinearSampling(channels, levels)
        else:
            self.cross_attention = FullCrossAttention(channels, heads)
        self.feedforward, self.dropout = MLP(channels, feedforward, channels, dropout), dropout
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(3))
        # Each block starts small. With full-size ones, normalising after them makes all queries
        # alike.
        for block in (self.self_attention, self.cross_attention, self.feedforward):
            [*block.parameters()][-2].detach().mul_(0.1)  # its last weight
        self.phi = Linear(3, channels // 4)
        self.psi = MLP(channels + channels // 4, channels, 3).zeroed()

    def _add(self, step: int, x: Tensor, change: Tensor) -> Tensor:
        return self.norms[step](x + functional.dropout(change, self.dropout, self.training))

    def forward(
        self, x: Tensor, nodes: Tensor, pos: Tensor, graph: Any, maps: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The queries' new features ``[B, Q, D]``, and their displacements ``[B, Q, 3]``."""
        x = self._add(0, x, self.self_attention(x, graph, pos))
        x = self._add(1, x, self.cross_attention(x, nodes[..., :2], maps, pos))
        x = self._add(2, x, self.feedforward(x))
        place = project(self.phi, centred(nodes)).relu()
        return x, _STEP * self.psi(torch.cat([place.to(x.dtype), x], -1)).to(nodes.dtype)


def centred(nodes: Tensor) -> Tensor:
    """Image-space coordinates with a spread of about 1."""
    return 4 * (nodes - nodes.new_tensor([0.5, 0.5, 0]))
