"""A top-down keypoint model: from a crop around one person to their joints."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.graphs import Skeleton
from meshgraph.keypoints.heatmaps import find_peaks
from meshgraph.models.backbones.adapted_backbone import AdaptedBackbone


def _coco_with_feet() -> Skeleton:
    coco = Skeleton.named("coco17")
    body25 = Skeleton.named("body25")
    feet = [joint for joint, name in enumerate(body25.names) if name.endswith(("toe", "heel"))]
    names = [*coco.names, *(body25.names[joint] for joint in feet)]
    parent_names = [body25.names[body25.parents[joint]] for joint in feet]
    foot_parents = [names.index(name) for name in parent_names]
    return Skeleton(names, [*coco.parents, *foot_parents])


class CropMaps(NamedTuple):
    """What :class:`~meshgraph.models.CropPoseNet` gives for ``B`` crops, in float32."""

    log_heatmaps: Tensor
    """``[B, 23, H, W]``: each joint's log-probability of lying in each cell."""
    points: Tensor
    """``[B, 23, 2]``: the peaks, from 0 to 1 across the crop. They carry no gradient."""
    confidence_logits: Tensor
    """``[B, 23]``: their sigmoid is each joint's confidence."""


class ConfidenceHead(nn.Module):
    """A logit per joint, from its heatmap's sharpness and from local and global features."""

    def __init__(self, joints: int, channels: int) -> None:
        super().__init__()
        self.lin_local = nn.Linear(channels, channels)
        self.lin_whole = nn.Linear(channels, channels)
        self.lin_shape = nn.Linear(2, channels)
        self.embedding = nn.Parameter(0.5 * torch.randn(joints, channels))
        self.lin_out = nn.Linear(channels, 1)

    def forward(self, features: Tensor, heatmaps: Tensor, peak_mass: Tensor) -> Tensor:
        """The confidence logits ``[B, J]``.

        Args:
            features: ``[B, C, H / 2, W / 2]``.
            heatmaps: ``[B, J, H, W]``, each of which sums to 1.
            peak_mass: ``[B, J]``, each heatmap's weighted sum around its peak.
        """
        cell_features = features.flatten(2).mT  # [B, cells, C]
        cell_mass = 4 * functional.avg_pool2d(heatmaps, 2).flatten(2)  # sums over 2 x 2
        entropy = -(heatmaps * heatmaps.clamp(min=1e-12).log()).sum((2, 3))
        sharpness_stats = torch.stack([8 * peak_mass - 4, entropy - 4], -1)  # each about -3 to 3

        from_joint = self.lin_local(cell_mass.to(cell_features) @ cell_features)
        from_sharpness = self.lin_shape(sharpness_stats.to(cell_features))
        from_crop = self.lin_whole(cell_features.mean(1, keepdim=True))
        hidden = from_joint + from_sharpness + from_crop + self.embedding
        return self.lin_out(functional.gelu(hidden)).squeeze(-1)


class CropPoseNet(nn.Module):
    """From RGB crops ``[B, 3, *size]``, uint8 or from 0 to 1, to one person's 23 joints in each.

    The joints are ``coco17``, then the big toe, small toe and heel of the left and the right foot.
    A frozen DINOv2 with LoRA feeds a head that predicts 4 x 4 heatmap cells for each patch. A
    joint's confidence is trained to be its expected OKS, and 0 if it lies outside the crop.
    :func:`meshgraph.pipelines.crop_keypoints.keypoints_in_boxes` takes whole pictures.

    Args:
        backbone: timm's name for a DINOv2. :func:`meshgraph.trunks.load_trunk` gives it weights.
        size: A crop's height and width, in multiples of 14. The width is at most the height.
        levels: The blocks that the head reads.
        rank: The rank of the LoRA update to each linear layer of the trunk.
        channels: The width of the head.
        drop_path: The stochastic depth rate of the trunk's last block.

    Example:
        >>> model = CropPoseNet(size=(56, 42), levels=[0], rank=2).eval()
        >>> model.predict(torch.rand(2, 3, 56, 42)).shape
        torch.Size([2, 23, 3])
    """

    skeleton = _coco_with_feet()
    margin = 1.25
    """A crop is this many times as large as the smallest one that holds the person's box."""

    def __init__(
        self,
        backbone: str = "vit_small_patch14_dinov2.lvd142m",
        size: Sequence[int] = (224, 168),
        levels: Sequence[int] = (8, 11),
        rank: int = 48,
        channels: int = 128,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        if len(size) != 2 or not 0 < size[1] <= size[0]:
            raise ValueError(f"size must be a height and a width that is no larger, got {size}")
        if not levels or min(levels) < 0 or len(set(levels)) < len(levels):
            raise ValueError(f"levels must be different blocks, counted from 0, got {levels}")

        self.config = {
            "backbone": backbone,
            "size": list(size),
            "levels": list(levels),
            "rank": rank,
            "channels": channels,
            "drop_path": drop_path,
        }
        self.size = (size[0], size[1])

        self.backbone = AdaptedBackbone(backbone, self.size, sorted(levels), rank, drop_path)
        self.neck = nn.Sequential(
            nn.Conv2d(self.backbone.channels[0], 4 * channels, 1),
            nn.PixelShuffle(2),
            nn.GELU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.GELU(),
        )
        self.head = nn.Sequential(
            nn.Conv2d(channels, 4 * len(self.skeleton), 3, padding=1), nn.PixelShuffle(2)
        )
        self.confidence = ConfidenceHead(len(self.skeleton), channels)

    def forward(self, images: Tensor) -> CropMaps:
        features = self.neck(self.backbone(images)[0])
        logits = self.head(features).float()
        log_heatmaps = logits.flatten(2).log_softmax(-1).unflatten(2, logits.shape[2:])

        heatmaps = log_heatmaps.detach().exp()
        points, peak_mass = find_peaks(heatmaps)
        confidence_logits = self.confidence(features, heatmaps, peak_mass).float()
        return CropMaps(log_heatmaps, points, confidence_logits)

    @torch.no_grad()
    def predict(self, images: Tensor, mirror: bool = False) -> Tensor:
        """``[B, 23, 3]``: x and y from 0 to 1 across each crop, and confidence.

        Args:
            mirror: Whether to average with the mirrored crop's result, in twice the time.
        """
        if mirror:
            points, confidence = self._average_with_mirror(images)
        else:
            maps = self(images)
            points = maps.points
            confidence = maps.confidence_logits.sigmoid()
        return torch.cat([points, confidence.unsqueeze(-1)], -1)

    def _average_with_mirror(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Flip testing. Gives points ``[B, 23, 2]`` and confidence ``[B, 23]``."""
        batch_size = len(images)
        maps = self(torch.cat([images, images.flip(-1)]))
        heatmaps = maps.log_heatmaps.exp()
        confidence = maps.confidence_logits.sigmoid()

        other_side = self.skeleton.mirrored
        flipped_back = heatmaps[batch_size:, other_side].flip(-1)
        points, _ = find_peaks(heatmaps[:batch_size] + flipped_back)
        return points, (confidence[:batch_size] + confidence[batch_size:, other_side]) / 2
