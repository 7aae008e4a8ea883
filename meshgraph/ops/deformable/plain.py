"""Deformable attention on ``grid_sample``."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Locations this far outside [0, 1] touch no pixel, even in a 1 x 1 map.
_MIN_LOCATION = -2
_MAX_LOCATION = 3


def deformable_attention(maps: Sequence[Tensor], locations: Tensor, weights: Tensor) -> Tensor:
    """Accumulates in the dtype of ``weights``, and returns the result in the maps' dtype."""
    samples, _, heads, _, _ = weights.shape

    # grid_sample's result for NaN and huge locations differs between devices.
    locations = torch.where(locations.isnan(), _MIN_LOCATION, locations)
    grids = 2 * locations.clamp(_MIN_LOCATION, _MAX_LOCATION) - 1

    # Each head becomes a sample of its own: [B * H, Q, L, K, ...].
    grids = grids.transpose(1, 2).flatten(0, 1)
    weights = weights.transpose(1, 2).flatten(0, 1)

    level_sums = []
    for image, grid, weight in zip(maps, grids.unbind(2), weights.unbind(2), strict=True):
        # [B, height, width, H, C] -> [B * H, C, height, width]
        planes = image.to(weights.dtype).permute(0, 3, 4, 1, 2).flatten(0, 1)
        sampled = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
        level_sums.append((sampled * weight.unsqueeze(1)).sum(-1))

    total = sum(level_sums[1:], start=level_sums[0])  # [B * H, C, Q]
    out = total.unflatten(0, (samples, heads)).permute(0, 3, 1, 2)  # [B, Q, H, C]
    return out.to(maps[0].dtype).contiguous()
