"""Converts between points and heatmaps. Coordinates run from 0 to 1 across a map."""

import torch
from torch import Tensor

_WINDOW_SIGMA = 2.0  # cells: the width of the Gaussian window in which mean shift looks
_MEAN_SHIFT_STEPS = 4


def cell_offsets(points: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """From points to the cells' centres, in cells: x ``[..., 1, W]`` and y ``[..., H, 1]``."""
    columns = torch.arange(width, device=points.device) + 0.5
    rows = torch.arange(height, device=points.device) + 0.5
    x, y = points[..., :1], points[..., 1:]
    dx = columns - x * width
    dy = rows - y * height
    return dx.unsqueeze(-2), dy.unsqueeze(-1)


def _log_gaussian(offset: Tensor, sigma: float) -> Tensor:
    return -0.5 * (offset / sigma).square()


def gaussian_maps(points: Tensor, height: int, width: int, sigma: float) -> Tensor:
    """``[..., H, W]``: a Gaussian of ``sigma`` cells on each point, which sums to 1 on the map."""
    dx, dy = cell_offsets(points, height, width)
    along_x = _log_gaussian(dx, sigma).softmax(-1)
    along_y = _log_gaussian(dy, sigma).softmax(-2)
    return along_x * along_y


def find_peaks(heatmaps: Tensor) -> tuple[Tensor, Tensor]:
    """The highest peak of each map ``[..., H, W]``, with sub-cell precision.

    Mean shift from the highest cell finds it, so a second peak elsewhere does not pull on it.

    Returns:
        The points ``[..., 2]``, and the map's weighted sum around each ``[...]``.

    Example:
        >>> points, _ = find_peaks(gaussian_maps(torch.tensor([0.3, 0.62]), 64, 48, sigma=1.0))
        >>> points.round(decimals=3)
        tensor([0.3000, 0.6200])
    """
    height, width = heatmaps.shape[-2:]
    cell = heatmaps.flatten(-2).argmax(-1)
    row, column = cell // width, cell % width
    points = torch.stack([(column + 0.5) / width, (row + 0.5) / height], -1)

    for _ in range(_MEAN_SHIFT_STEPS):
        dx, dy = cell_offsets(points, height, width)
        windowed = heatmaps * _log_gaussian(dx, _WINDOW_SIGMA).exp()
        windowed = windowed * _log_gaussian(dy, _WINDOW_SIGMA).exp()

        mass = windowed.sum((-2, -1)).clamp(min=1e-12)
        shift_x = (windowed.sum(-2, keepdim=True) * dx).sum((-2, -1)) / width
        shift_y = (windowed.sum(-1, keepdim=True) * dy).sum((-2, -1)) / height
        points = points + torch.stack([shift_x, shift_y], -1) / mass.unsqueeze(-1)
    return points, mass
