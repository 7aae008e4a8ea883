"""The 2D pose machine of Schirmer et al."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.graphs import Skeleton
from meshgraph.models.backbones.timm_backbone import Backbone
from meshgraph.nn import AttentionAugmentedConv2d, TuckerConv2d
from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.nn.fusion.convolutions import convolve, run_layers

MOBILENET = {"name": "mobilenetv2_100.ra_in1k", "levels": [2, 3, 4]}
_DILATIONS = (1, 2, 3)  # the stages cycle through these
_FEATURE_STRIDE = 16  # the stages work on the trunk's map whose stride is nearest to this
_UPSAMPLING = 2  # the head's maps have this many cells a side for each cell of the features
_INITIAL_GAIN = 0.1  # scales the last weights of a stage and of the head, so that both start small
_INITIAL_LOGIT = -5  # a low prior, since few cells hold a joint


class PoseMaps(NamedTuple):
    """A stage's result. A cell covers ``PoseMachine.stride`` pixels a side."""

    logits: Tensor
    """``[B, 18, h, w]``: the heatmaps before the sigmoid."""
    fields: Tensor
    """``[B, 38, h, w]``: part affinity fields, the x and y of each limb's direction along it."""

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
        self.second.weight.detach().mul_(_INITIAL_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation(self.first(x))
        return x + self.second(hidden)

    def fuse_inference(self) -> bool:
        """Switches a factorized stage to its kernels, for :func:`~meshgraph.nn.accelerate`.

        Returns:
            Whether it is now fused. A subclass may compute anything, and is left alone.
        """
        is_factorized = all(isinstance(conv, TuckerConv2d) for conv in (self.first, self.second))
        if type(self) is Stage and is_factorized:
            self.__class__ = FusedStage
        return isinstance(self, FusedStage)


class FusedStage(Stage):
    """A factorized :class:`Stage` with its activation and residual sum fused into its kernels."""

    def forward(self, x: Tensor) -> Tensor:
        first: Any = self.first
        second: Any = self.second
        if not (may_bypass(first, TuckerConv2d) and may_bypass(second, TuckerConv2d)):
            return super().forward(x)
        hidden = run_layers(x, [*first.factors, self.activation])
        return run_layers(hidden, second.factors, residual=x)


def _limbs(skeleton: Skeleton) -> Tensor:
    bones = [(parent, joint) for joint, parent in enumerate(skeleton.parents) if parent >= 0]
    shoulders_to_ears = [
        (skeleton.index(f"{side}_shoulder"), skeleton.index(f"{side}_ear"))
        for side in ("right", "left")
    ]
    return torch.tensor(bones + shoulders_to_ears, device="cpu")


class PoseMachine(nn.Module):
    """Heatmaps of the joints of ``coco18``, and part affinity fields of its ``limbs``.

    The trunk's maps are merged at the stride nearest 16 and pass an
    :class:`~meshgraph.nn.AttentionAugmentedConv2d`. Each stage then refines those features, and one
    shared head reads maps of twice their resolution from any stage.

    On a CPU, pass a machine with a MobileNet or with factorized stages through
    :func:`~meshgraph.nn.accelerate`, which runs several of its layers at a time as one kernel.

    Args:
        backbone: A timm name, or the arguments of a :class:`~meshgraph.models.Backbone`.
        channels: The width of the stages.
        stages: The number of refinement stages.
        dropout: The chance that a channel of the trunk's maps is dropped in training.
        size: :func:`meshgraph.detect` scales a picture to the area of a square with this side.

    Attributes:
        limbs: ``[19, 2]``: each bone from parent to child, and then shoulder to ear on each side.

    Shapes:
        RGB ``[B, 3, H, W]`` of any size, uint8 or from 0 to 1, gives :class:`PoseMaps` of
        ``ceil(H / stride)`` by ``ceil(W / stride)`` cells.

    Example:
        >>> PoseMachine()(torch.rand(1, 3, 60, 90)).heatmaps.shape
        torch.Size([1, 18, 8, 12])
    """

    skeleton = Skeleton.named("coco18")
    limbs = _limbs(skeleton)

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
            "backbone": self.backbone.config,
            "channels": channels,
            "stages": stages,
            "dropout": dropout,
            "size": size,
        }
        self.size = size
        self.dropout = dropout
        self._feature_stride = min(
            self.backbone.strides, key=lambda stride: abs(stride - _FEATURE_STRIDE)
        )
        self.stride = self._feature_stride / _UPSAMPLING

        self.lateral = nn.ModuleList()
        for map_channels, stride in zip(self.backbone.channels, self.backbone.strides, strict=True):
            # A finer map's cells are stacked along the channels.
            stacked_cells = max(self._feature_stride // stride, 1) ** 2
            self.lateral.append(nn.Conv2d(map_channels * stacked_cells, channels, 1))
        self.norm = nn.LayerNorm(channels)
        self.attention = AttentionAugmentedConv2d(channels, channels, max_distance=7, downsample=2)
        self.stages = nn.ModuleList(
            Stage(channels, _DILATIONS[index % len(_DILATIONS)]) for index in range(stages)
        )
        self.head = self._new_head(channels)

    def _new_head(self, channels: int) -> nn.Conv2d:
        logit_channels = _UPSAMPLING**2 * len(self.skeleton)
        field_channels = _UPSAMPLING**2 * 2 * len(self.limbs)
        head: Any = nn.Conv2d(channels, logit_channels + field_channels, 1)
        with torch.no_grad():
            head.weight.mul_(_INITIAL_GAIN)
            head.bias[:logit_channels] = _INITIAL_LOGIT
            head.bias[logit_channels:] = 0
        return head

    def forward(self, images: Tensor, stages: int | None = None) -> PoseMaps:
        """The maps after ``stages`` stages, by default all."""
        features = self.features(images, stages)[-1]
        logits, fields = self._apply_head(features)

        # The backbone may have padded the images.
        height = math.ceil(images.shape[2] / self.stride)
        width = math.ceil(images.shape[3] / self.stride)
        return PoseMaps(logits[..., :height, :width], fields[..., :height, :width])

    def every_stage(self, images: Tensor | list[Tensor]) -> list[PoseMaps]:
        """The maps after each stage, for intermediate supervision."""
        return [self._apply_head(features) for features in self.features(images)]

    def features(self, images: Tensor | list[Tensor], stages: int | None = None) -> list[Tensor]:
        """The features after each stage. Takes images, or the backbone's feature maps."""
        if stages is not None and not 0 < stages <= len(self.stages):
            raise ValueError(f"stages must be from 1 to {len(self.stages)}, got {stages}")
        maps = self.backbone(images) if isinstance(images, Tensor) else images
        x = self._merge(maps)

        # x is channels_last, which suits oneDNN. The kernel of TuckerConv2d needs it contiguous.
        if isinstance(self.stages[0].first, TuckerConv2d) and not x.requires_grad:
            x = x.contiguous()

        x = x + self.attention(x)
        features = []
        for stage in list(self.stages)[:stages]:
            x = stage(x)
            features.append(x)
        return features

    def _merge(self, maps: list[Tensor]) -> Tensor:
        """Brings the trunk's maps to one size and width, and normalises their sum."""
        level = self.backbone.strides.index(self._feature_stride)
        height, width = maps[level].shape[2:]
        terms = []
        for x, stride, lateral in zip(maps, self.backbone.strides, self.lateral, strict=True):
            if not torch.is_autocast_enabled(x.device.type):
                x = x.to(self.norm.weight.dtype)  # a frozen trunk may be in bfloat16
            if stride < self._feature_stride:
                x = functional.pixel_unshuffle(x, self._feature_stride // stride)
            x = functional.dropout2d(x, self.dropout, self.training)
            x = convolve(lateral, x)
            if stride > self._feature_stride:
                factor = stride // self._feature_stride
                x = functional.interpolate(x, scale_factor=factor, mode="bilinear")
            terms.append(x[..., :height, :width])
        merged = functools.reduce(torch.add, terms)
        return self.norm(merged.movedim(1, -1)).movedim(-1, 1)

    def _apply_head(self, features: Tensor) -> PoseMaps:
        maps = functional.pixel_shuffle(convolve(self.head, features), _UPSAMPLING)
        num_joints = len(self.skeleton)
        return PoseMaps(logits=maps[:, :num_joints], fields=maps[:, num_joints:])
