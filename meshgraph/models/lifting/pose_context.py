"""What each node of a lifter's graph learns about the whole pose."""

from torch import Tensor, nn
from torch_geometric.nn import Linear

from meshgraph.nn.fusion.projection import project


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.first, self.second = Linear(channels, channels), Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        hidden = nn.functional.gelu(project(self.first, self.norm(x)))
        return x + project(self.second, hidden)


class PoseContext(nn.Module):
    """A residual MLP from a pose ``[B, in_channels]`` to features ``[B, nodes, out_channels]``.

    It runs once for a pose where a graph layer runs once for each joint, so its weights cost a
    seventeenth as much.
    """

    def __init__(
        self, in_channels: int, channels: int, blocks: int, nodes: int, out_channels: int
    ) -> None:
        super().__init__()
        self.input, self.nodes = Linear(in_channels, channels), nodes
        self.blocks = nn.Sequential(*(_Block(channels) for _ in range(blocks)))
        self.norm, self.output = nn.LayerNorm(channels), Linear(channels, nodes * out_channels)

    def forward(self, pose: Tensor) -> Tensor:
        x = self.blocks(project(self.input, pose).to(self.norm.weight.dtype))
        return project(self.output, self.norm(x)).unflatten(-1, (self.nodes, -1))
