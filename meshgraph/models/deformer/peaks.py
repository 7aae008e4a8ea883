"""Reads keypoints from heatmaps, with sub-pixel accuracy."""

import torch
from torch import Tensor

_WINDOW_RADIUS = 2  # cells
_FLOOR_DIVISOR = 3  # only what rises above a third of the peak's height counts


def _window(peak_cell: Tensor, height: int, width: int) -> Tensor:
    """``[B, J, h, w]``: which cells are near ``peak_cell`` ``[B, J, 1]``, a flat index."""
    rows = torch.arange(height, device=peak_cell.device)
    columns = torch.arange(width, device=peak_cell.device)
    near_row = (rows - peak_cell // width).abs() <= _WINDOW_RADIUS
    near_column = (columns - peak_cell % width).abs() <= _WINDOW_RADIUS
    return near_row[..., :, None] & near_column[..., None, :]


def _centroid(weights: Tensor) -> Tensor:
    """``[..., cells] -> [...]``, from 0 to 1 along the cells, for weights that sum to 1."""
    num_cells = weights.shape[-1]
    centres = torch.arange(num_cells, device=weights.device) + 0.5
    return (weights * centres).sum(-1) / num_cells


def heatmap_peaks(logits: Tensor, depths: Tensor) -> Tensor:
    """``[B, J, h, w] -> [B, J, 4]``: x, y, depth and confidence of each map's highest peak.

    x and y run from 0 to 1 across the map. They and the depth are weighted means around the
    highest cell, and the confidence is that cell's value.
    """
    height, width = logits.shape[2:]
    heatmaps = logits.float().sigmoid()
    confidence, peak_cell = heatmaps.flatten(2).max(-1, keepdim=True)

    floor = confidence[..., None] / _FLOOR_DIVISOR
    weights = (heatmaps - floor).clamp(min=0) * _window(peak_cell, height, width)
    weights = weights / weights.sum((2, 3), keepdim=True).clamp(min=1e-30)

    column_weights = weights.sum(2)
    row_weights = weights.sum(3)
    x = _centroid(column_weights)
    y = _centroid(row_weights)
    depth = (weights * depths).sum((2, 3))
    return torch.stack([x, y, depth, confidence[..., 0]], -1)
