"""The two-layer perceptron that DeFormer's parts share."""

from typing import Self

from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import Linear

from meshgraph.nn.fusion.projection import project


class MLP(nn.Module):
    """A linear layer, GELU, dropout and another linear layer, along the last axis."""

    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.first = Linear(inputs, hidden)
        self.second = Linear(hidden, outputs)
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        hidden = functional.gelu(project(self.first, x))
        hidden = functional.dropout(hidden, self.dropout, self.training)
        return project(self.second, hidden)

    def zero_output(self) -> Self:
        """Sets the last layer to zero, in place, so that the output starts at 0."""
        for parameter in self.second.parameters():
            nn.init.zeros_(parameter)
        return self
