"""Section 4.1: from a backbone's maps to the decoder's."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.models.pose_machine import Stage

_MAX_GROUPS = 32
_MIN_GROUP_CHANNELS = 4
_DILATIONS = (1, 2)  # the stages cycle through these


def _group_norm(channels: int) -> nn.Module:
    groups = math.gcd(channels, _MAX_GROUPS, max(channels // _MIN_GROUP_CHANNELS, 1))
    return nn.GroupNorm(groups, channels)


def _projection(in_channels: int, channels: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(in_channels, channels, kernel_size=1), _group_norm(channels))


class FeaturePyramid(nn.Module):
    """A 1x1 convolution and GroupNorm on each map, from fine to coarse.

    Args:
        widths: The channels of the backbone's last maps.
        channels: The channels of every output map.
        top_down: Whether coarse maps are added to finer ones, as in an FPN.
        spread: Whether the first map also gives one of twice and one of half its resolution, which
            makes a small pyramid of a plain ViT's one map.
        global_level: Whether the mean of the last map is a further level of 1x1.
        stages: Residual convolution stages on the first map, which a frozen trunk needs.

    Attributes:
        levels: How many maps it gives.
    """

    def __init__(
        self,
        widths: Sequence[int],
        channels: int,
        *,
        top_down: bool = False,
        spread: bool = False,
        global_level: bool = False,
        stages: int = 0,
    ) -> None:
        super().__init__()
        self.levels = len(widths)
        self.projections = nn.ModuleList(_projection(width, channels) for width in widths)

        self.stages = nn.Sequential()
        for dilation in itertools.islice(itertools.cycle(_DILATIONS), stages):
            self.stages.append(Stage(channels, dilation))

        self.smooth = nn.ModuleList()
        if top_down:
            for _ in range(len(widths) - 1):
                self.smooth.append(nn.Conv2d(channels, channels, kernel_size=3, padding=1))

        self.finer: nn.Module | None = None
        if spread:
            upsample = nn.ConvTranspose2d(channels, channels, kernel_size=2, stride=2)
            self.finer = nn.Sequential(upsample, _group_norm(channels))
            self.levels += 2

        self.whole: nn.Module | None = None
        if global_level:
            self.whole = _projection(widths[-1], channels)
            self.levels += 1

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """From the backbone's maps to ``levels`` maps ``[B, channels, h, w]``."""
        last_maps = maps[-len(self.projections) :]
        maps = [x.contiguous(memory_format=torch.channels_last) for x in last_maps]
        levels = [project(x) for project, x in zip(self.projections, maps, strict=True)]
        levels[0] = self.stages(levels[0])

        for index in reversed(range(len(self.smooth))):  # the top-down path
            from_coarser = functional.interpolate(levels[index + 1], levels[index].shape[2:])
            levels[index] = self.smooth[index](levels[index] + from_coarser)

        if self.finer is not None:
            finer = self.finer(levels[0])
            coarser = functional.avg_pool2d(levels[-1], 2, ceil_mode=True)
            levels = [finer, *levels, coarser]

        if self.whole is not None:
            levels.append(self.whole(maps[-1].mean((2, 3), keepdim=True)))
        return levels
