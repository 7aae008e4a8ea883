"""The 2D pose machine of Schirmer et al."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.graphs import Skeleton
from meshgraph.models.backbones.timm_backbone import Backbone
from meshgraph.nn import AttentionAugmentedConv2d, TuckerConv2d
from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.nn.fusion.convolutions import run_layers

MOBILENET = {"name": "mobilenetv2_100.ra_in1k", "levels": [2, 3, 4]}
_DILATIONS = (1, 2, 3)


class PoseMaps(NamedTuple):
    """A stage's result. A cell covers ``PoseMachine.stride`` pixels a side."""

    logits: Tensor
    """``[B, 18, h, w]``."""
    fields: Tensor
    """``[B, 38, h, w]``: x and y of each limb's direction, where there is such a limb."""

    @property
    def heatmaps(self) -> Tensor:
        """``[B, 18, h, w]``, from 0 to 1."""
        return self.logits.sigmoid()


class Stage(nn.Module):
    """Two 3x3 convolutions, whose result is added to the features."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.activation = nn.ReLU()
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        self.second.weight.detach().mul_(0.1)

    def forward(self, x: Tensor) -> Tensor:
        if not (may_bypass(self.first, TuckerConv2d) and may_bypass(self.second, TuckerConv2d)):
            return x + self.second(self.activation(self.first(x)))
        hidden = run_layers(x, [*self.first.children(), self.activation])
        return run_layers(hidden, [*self.second.children()], plus=x)


class PoseMachine(nn.Module):
    """Heatmaps of the joints of ``coco18``, and part affinity fields of its ``limbs``.

    The trunk's maps are merged at the stride nearest 16 and pass an
    :class:`~meshgraph.nn.AttentionAugmentedConv2d`. Each stage then refines those features, and one
    shared head reads maps of twice their resolution from any stage.

    Args:
        backbone: A timm name, or the arguments of a :class:`~meshgraph.models.Backbone`.
        channels: The width of the stages.
        stages: How many there are.
        dropout: The chance that a channel of the trunk's maps is dropped in training.
        size: :func:`meshgraph.detect` scales a picture to the area of a square with this side.

    Attributes:
        limbs: ``[19, 2]``: each bone from parent to child, and then shoulder to ear on each side.

    Shapes:
        RGB ``[B, 3, H, W]`` of any size, as bytes or from 0 to 1, gives :class:`PoseMaps` of
        ``ceil(H / stride)`` by ``ceil(W / stride)`` cells.

    Example:
        >>> PoseMachine()(torch.rand(1, 3, 60, 90)).heatmaps.shape
        torch.Size([1, 18, 8, 12])
    """

    skeleton = Skeleton.named("coco18")
    limbs = torch.tensor(
        [(parent, joint) for joint, parent in enumerate(skeleton.parents) if parent >= 0]
        + [[*map(skeleton.index, ("right_shoulder", "right_ear"))]]
        + [[*map(skeleton.index, ("left_shoulder", "left_ear"))]],
        device="cpu",
    )

    def __init__(
        self,
        backbone: str | Mapping[str, Any] = MOBILENET,
        channels: int = 192,
        stages: int = 6,
        dropout: float = 0.0,
        size: int = 384,
    ) -> None:
        super().__init__()
        if stages < 1:
            raise ValueError(f"stages must be positive, got {stages}")
        self.backbone = Backbone(backbone) if isinstance(backbone, str) else Backbone(**backbone)
        self.config = {
            "backbone": self.backbone.config, "channels": channels, "stages": stages,
            "dropout": dropout, "size": size,
        }  # fmt: skip
        self._stride = min(self.backbone.strides, key=lambda stride: abs(stride - 16))
        self.stride, self.size, self.dropout = self._stride / 2, size, dropout
        self.lateral = nn.ModuleList(
            nn.Conv2d(width * max(self._stride // stride, 1) ** 2, channels, 1)
            for width, stride in zip(self.backbone.channels, self.backbone.strides, strict=True)
        )
        self.norm = nn.LayerNorm(channels)
        self.attention = AttentionAugmentedConv2d(channels, channels, max_distance=7, downsample=2)
        self.stages = nn.ModuleList(Stage(channels, _DILATIONS[i % 3]) for i in range(stages))
        self.head = nn.Conv2d(channels, 4 * (len(self.skeleton) + 2 * len(self.limbs)), 1)
        self.head.weight.detach().mul_(0.1)
        self.head.bias.detach().zero_()[: 4 * len(self.skeleton)] = -5  # type: ignore[union-attr]

    def _merge(self, maps: list[Tensor]) -> Tensor:
        merged: Any = 0
        height, width = maps[self.backbone.strides.index(self._stride)].shape[2:]
        for x, stride, lateral in zip(maps, self.backbone.strides, self.lateral, strict=True):
            if not torch.is_autocast_enabled(x.device.type):
                x = x.to(self.norm.weight.dtype)
            if stride < self._stride:
                x = functional.pixel_unshuffle(x, self._stride // stride)
            x = run_layers(functional.dropout2d(x, self.dropout, self.training), [lateral])
            if stride > self._stride:
                x = functional.interpolate(x, scale_factor=stride // self._stride, mode="bilinear")
            merged = merged + x[..., :height, :width]
        x = self.norm(merged.movedim(1, -1)).movedim(-1, 1)
        # Channels go last for oneDNN, and first for the fused factors.
        fused = isinstance(self.stages[0].first, TuckerConv2d) and not x.requires_grad
        return x.contiguous() if fused else x

    def _read(self, x: Tensor) -> PoseMaps:
        maps = functional.pixel_shuffle(run_layers(x, [self.head]), 2)
        return PoseMaps(maps[:, : len(self.skeleton)], maps[:, len(self.skeleton) :])

    def features(self, images: Tensor | list[Tensor], stages: int | None = None) -> list[Tensor]:
        """After each stage. ``images`` may be the backbone's maps of them."""
        if stages is not None and not 0 < stages <= len(self.stages):
            raise ValueError(f"stages must be from 1 to {len(self.stages)}, got {stages}")
        x = self._merge(self.backbone(images) if isinstance(images, Tensor) else images)
        x, features = x + self.attention(x), []
        for stage in list(self.stages)[:stages]:
            features.append(x := stage(x))
        return features

    def every_stage(self, images: Tensor | list[Tensor]) -> list[PoseMaps]:
        """For intermediate supervision."""
        return [self._read(x) for x in self.features(images)]

    def forward(self, images: Tensor, stages: int | None = None) -> PoseMaps:
        """The maps after ``stages`` stages, by default all."""
        logits, fields = self._read(self.features(images, stages)[-1])
        height, width = (int(-(-side // self.stride)) for side in images.shape[2:])
        return PoseMaps(logits[..., :height, :width], fields[..., :height, :width])
