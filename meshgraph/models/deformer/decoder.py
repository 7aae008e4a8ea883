"""Section 4.2: the decoder and its feedback loop."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import Linear

from meshgraph.models.deformer.ablations import (
    BilinearSampling,
    FullCrossAttention,
    FullSelfAttention,
)
from meshgraph.models.deformer.image_space import standardize
from meshgraph.models.deformer.mlp import MLP
from meshgraph.nn import BodySparseAttention, DeformableMeshAttention
from meshgraph.nn.fusion.projection import project

_SELF_ATTENTIONS = {"sparse": BodySparseAttention, "full": FullSelfAttention}
_CROSS_ATTENTIONS = ("deformable", "bilinear", "full")
_DISPLACEMENT_UNIT = 0.05  # an output of 1 from psi moves a query by this share of the crop
_INITIAL_BLOCK_GAIN = 0.1


def _shrink_output(block: nn.Module) -> None:
    """Scales down the weight of a block's last linear layer, in place.

    Without this, the LayerNorm after each block makes all queries alike at initialisation.
    """
    *_, last_weight, _last_bias = block.parameters()
    last_weight.detach().mul_(_INITIAL_BLOCK_GAIN)


class DecoderLayer(nn.Module):
    r"""Self-attention, cross-attention and a feed-forward block, each followed by LayerNorm; then

    .. math::
        X^{t+1} = X^t + \Psi(\Phi(X^t) \oplus x^t)

    where :math:`X` are the queries' coordinates and :math:`x` their features. ``levels`` is the
    number of feature maps, and the other arguments are those of ``DeFormer``.
    """

    def __init__(
        self,
        *,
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
        if self_attention not in _SELF_ATTENTIONS or cross_attention not in _CROSS_ATTENTIONS:
            raise ValueError(
                f"self_attention must be one of {list(_SELF_ATTENTIONS)} and cross_attention of "
                f"{_CROSS_ATTENTIONS}, got {self_attention!r} and {cross_attention!r}"
            )
        self.dropout = dropout

        self.self_attention = _SELF_ATTENTIONS[self_attention](channels, heads)
        self.cross_attention: nn.Module
        if cross_attention == "deformable":
            self.cross_attention = DeformableMeshAttention(
                channels, heads, levels=levels, points=points
            )
        elif cross_attention == "bilinear":
            self.cross_attention = BilinearSampling(channels, levels)
        else:
            self.cross_attention = FullCrossAttention(channels, heads)
        self.feedforward = MLP(channels, feedforward, channels, dropout)

        blocks = (self.self_attention, self.cross_attention, self.feedforward)
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in blocks)
        for block in blocks:
            _shrink_output(block)

        coordinate_channels = channels // 4
        self.phi = Linear(3, coordinate_channels)
        self.psi = MLP(channels + coordinate_channels, channels, 3).zero_output()

    def _add_and_norm(self, norm_index: int, x: Tensor, update: Tensor) -> Tensor:
        return self.norms[norm_index](x + functional.dropout(update, self.dropout, self.training))

    def forward(
        self, x: Tensor, nodes: Tensor, pos: Tensor, edge_index: Tensor, maps: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The queries' new features ``[B, Q, D]``, and their displacements ``[B, Q, 3]``.

        Args:
            x: ``[B, Q, D]``, the queries' features.
            nodes: ``[B, Q, 3]``, their coordinates in image space.
            pos: ``[Q, D]``, their position embeddings.
            edge_index: Which of them attend to which.
            maps: ``[B, D, h, w]`` for each level.
        """
        reference_points = nodes[..., :2]  # x and y
        x = self._add_and_norm(0, x, self.self_attention(x, edge_index, pos))
        x = self._add_and_norm(1, x, self.cross_attention(x, reference_points, maps, pos))
        x = self._add_and_norm(2, x, self.feedforward(x))

        coordinate_features = project(self.phi, standardize(nodes)).relu()
        displacements = self.psi(torch.cat([coordinate_features.to(x.dtype), x], -1))
        return x, _DISPLACEMENT_UNIT * displacements.to(nodes.dtype)
