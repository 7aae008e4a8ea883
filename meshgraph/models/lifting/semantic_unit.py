"""The step that SGAT and SemGCN networks repeat."""

from torch import Tensor, nn

from meshgraph.nn import SemanticGraphConv
from meshgraph.nn.fusion.normalization import normalize_and_activate
from meshgraph.nn.message_passing.edges import Graph


class SemanticUnit(nn.Module):
    """A semantic graph convolution, batch normalisation over all nodes, and an activation."""

    def __init__(
        self, conv: SemanticGraphConv, activation: nn.Module, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm1d(conv.out_channels)
        self.activation = activation
        self.dropout = dropout

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        x = self.conv(x, edge_index)
        x = normalize_and_activate(x, self.norm, self.activation)
        if self.dropout:
            x = nn.functional.dropout(x, self.dropout, self.training)
        return x
