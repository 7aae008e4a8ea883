"""Deformable attention on ``grid_sample``."""

from collections.abc import Sequence

import torch
from torch import Tensor


def deformable_attention(maps: Sequence[Tensor], locations: Tensor, weights: Tensor) -> Tensor:
    """Sums in the dtype of ``weights``, and returns that of the maps."""
    samples, _, heads, _, _ = weights.shape
    # grid_sample's result for NaN and huge locations differs between devices.
    grids = 2 * torch.where(locations.isnan(), -2, locations).clamp(-2, 3) - 1
    grids, weights = grids.transpose(1, 2).flatten(0, 1), weights.transpose(1, 2).flatten(0, 1)
    parts = []
    for image, grid, weight in zip(maps, grids.unbind(2), weights.unbind(2), strict=True):
        planes = image.to(weights.dtype).permute(0, 3, 4, 1, 2).flatten(0, 1)
        sampled = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
        parts.append((sampled * weight.unsqueeze(1)).sum(-1))
    total = sum(parts[1:], parts[0]).unflatten(0, (samples, heads))
    return total.permute(0, 3, 1, 2).to(maps[0].dtype).contiguous()
