"""Section 4.1: from a backbone's maps to the decoder's."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.models.pose_machine import Stage


def _projection(inputs: int, channels: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, channels, 1), _norm(channels))


def _norm(channels: int) -> nn.Module:
    return nn.GroupNorm(math.gcd(channels, 32, max(channels // 4, 1)), channels)


class FeaturePyramid(nn.Module):
    """A 1x1 convolution and GroupNorm on each map, from fine to coarse.

    Args:
        widths: The channels of the backbone's last maps.
        top_down: Whether coarse maps are added to finer ones, as in an FPN.
        spread: Whether the first map also gives one of twice and one of half its resolution, which
            makes a small pyramid of a plain ViT's one map.
        global_level: Whether the mean of the last map is a further level of 1x1.
        stages: Residual convolution stages on the first map, which a frozen trunk needs.
    """

    def __init__(
        self,
        widths: Sequence[int],
        channels: int,
        top_down: bool,
        spread: bool,
        global_level: bool,
        stages: int,
    ) -> None:
        super().__init__()
        self.projections = nn.ModuleList(_projection(width, channels) for width in widths)
        self.stages = nn.Sequential(*(Stage(channels, 1 + stage % 2) for stage in range(stages)))
        self.smooth = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=1) for _ in widths[1:] if top_down
        )
        self.finer = (
            nn.Sequential(nn.ConvTranspose2d(channels, channels, 2, 2), _norm(channels))
            if spread
            else None
        )
        self.whole = _projection(widths[-1], channels) if global_level else None
        self.levels = len(widths) + 2 * spread + global_level

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        maps = [
            x.contiguous(memory_format=torch.channels_last) for x in maps[-len(self.projections) :]
        ]
        levels = [project(x) for project, x in zip(self.projections, maps, strict=True)]
        levels[0] = self.stages(levels[0])
        for level, smooth in reversed(list(enumerate(self.smooth))):
            levels[level] = smooth(
                levels[level] + functional.interpolate(levels[level + 1], levels[level].shape[2:])
            )
        if self.finer is not None:
            levels = [
                self.finer(levels[0]),
                *levels,
                functional.avg_pool2d(levels[-1], 2, ceil_mode=True),
            ]
        if self.whole is not None:
            levels.append(self.whole(maps[-1].mean((2, 3), keepdim=True)))
        return levels
