"""What each node of a lifter's graph learns about the whole pose."""

from torch import Tensor, nn
from torch_geometric.nn import Linear

from meshgraph.nn.fusion.projection import project


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.first = Linear(channels, channels)
        self.second = Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        hidden = nn.functional.gelu(project(self.first, self.norm(x)))
        return x + project(self.second, hidden)


class PoseContext(nn.Module):
    """A residual MLP from a pose ``[B, in_channels]`` to ``[B, num_nodes, out_channels]``.

    It runs once per pose, whereas a graph layer runs once per joint. So with 17 joints, each of its
    weights takes a seventeenth of the computation.
    """

    def __init__(
        self, in_channels: int, channels: int, blocks: int, num_nodes: int, out_channels: int
    ) -> None:
        super().__init__()
        self.num_nodes = num_nodes
        self.input = Linear(in_channels, channels)
        self.blocks = nn.Sequential(*(_ResidualBlock(channels) for _ in range(blocks)))
        self.norm = nn.LayerNorm(channels)
        self.output = Linear(channels, num_nodes * out_channels)

    def forward(self, pose: Tensor) -> Tensor:
        x = project(self.input, pose)
        x = x.to(self.norm.weight.dtype)  # under autocast, the residual sum keeps full precision
        x = self.blocks(x)
        x = project(self.output, self.norm(x))
        return x.unflatten(-1, (self.num_nodes, -1))
