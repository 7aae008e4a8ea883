"""Deformable attention on ``grid_sample``."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Locations this far out touch no pixel, even of a map that has only one.
_FAR_BEFORE = -2
_FAR_AFTER = 3


def deformable_attention(maps: Sequence[Tensor], locations: Tensor, weights: Tensor) -> Tensor:
    """Sums in the dtype of ``weights``, and returns that of the maps."""
    samples, _, heads, _, _ = weights.shape

    # grid_sample's result for NaN and huge locations differs between devices.
    locations = torch.where(locations.isnan(), _FAR_BEFORE, locations)
    grids = 2 * locations.clamp(_FAR_BEFORE, _FAR_AFTER) - 1

    # Each head becomes a sample of its own: [B * H, Q, L, K, ...].
    grids = grids.transpose(1, 2).flatten(0, 1)
    weights = weights.transpose(1, 2).flatten(0, 1)

    level_sums = []
    for image, grid, weight in zip(maps, grids.unbind(2), weights.unbind(2), strict=True):
        planes = image.to(weights.dtype).permute(0, 3, 4, 1, 2).flatten(0, 1)
        sampled = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
        level_sums.append((sampled * weight.unsqueeze(1)).sum(-1))

    total = sum(level_sums[1:], start=level_sums[0])  # [B * H, C, Q]
    out = total.unflatten(0, (samples, heads)).permute(0, 3, 1, 2)
    return out.to(maps[0].dtype).contiguous()
