"""The residual block of the semantic graph attention network."""

from torch import Tensor, nn

from meshgraph.models.lifting.semantic_unit import SemanticUnit
from meshgraph.nn import SemanticGraphAttention
from meshgraph.nn.message_passing.edges import Graph


class SGATBlock(nn.Module):
    """Two units and an optional gate, with a residual connection around them."""

    def __init__(
        self, first: SemanticUnit, second: SemanticUnit, gate: SemanticGraphAttention | None
    ) -> None:
        super().__init__()
        self.first = first
        self.second = second
        self.gate = gate

    def forward(self, x: Tensor, edge_index: Graph | None = None) -> Tensor:
        hidden = self.first(x, edge_index)
        hidden = self.second(hidden, edge_index)
        if self.gate is not None:
            hidden = self.gate(hidden, edge_index)
        return x + hidden
