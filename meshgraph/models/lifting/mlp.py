"""The fully connected baseline for lifting."""

from torch import Tensor, nn

from meshgraph.graphs import Skeleton


class ResidualMLP(nn.Module):
    """The network of "A Simple Yet Effective Baseline for 3D Human Pose Estimation" (Martinez et
    al., ICCV 2017): 4.29M parameters on ``h36m16``. ``[..., J, in_channels] -> [..., J, 3]``.
    """

    def __init__(
        self,
        skeleton: Skeleton | str,
        in_channels: int = 2,
        channels: int = 1024,
        blocks: int = 2,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        num_joints = len(Skeleton.named(skeleton))

        def unit(in_features: int) -> nn.Module:
            return nn.Sequential(
                nn.Linear(in_features, channels),
                nn.BatchNorm1d(channels),
                nn.ReLU(),
                nn.Dropout(dropout),
            )

        self.input = unit(num_joints * in_channels)
        self.blocks = nn.ModuleList(
            nn.Sequential(unit(channels), unit(channels)) for _ in range(blocks)
        )
        self.output = nn.Linear(channels, num_joints * 3)

    def forward(self, x: Tensor) -> Tensor:
        poses = x.reshape(-1, x.shape[-2] * x.shape[-1])
        hidden = self.input(poses)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output(hidden).view(*x.shape[:-1], 3)
