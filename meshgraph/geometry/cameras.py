"""Weak-perspective cameras."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Camera(NamedTuple):
    """``pixels = scale * (x, y) + centre``, for metres in camera axes.

    It is a pinhole camera from afar: one with a focal length of ``f`` pixels would be
    ``f / scale`` metres from the origin.
    """

    scale: float
    """Pixels in a metre."""
    centre: np.ndarray
    """``[2]``: the pixel on which the origin falls."""

    def project(self, points: Any) -> np.ndarray:
        """``[..., 3] -> [..., 2]``."""
        return self.scale * np.asarray(points)[..., :2] + self.centre


def fit_camera(joints: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """``[..., 3]``: the scale and centre that bring ``joints`` nearest to 2D ``points``.

    It is all zeros where fewer than two joints have a weight, or no positive scale fits.
    """
    share = (weights / weights.sum(-1, keepdim=True).clamp(min=1e-12)).unsqueeze(-1)
    source, target = (torch.where(share > 0, x[..., :2], 0) for x in (joints, points))
    start, end = ((x * share).sum(-2, keepdim=True) for x in (source, target))
    spread = ((source - start).square() * share).sum((-2, -1))
    scale = (
        ((source - start) * (target - end) * share).sum((-2, -1)) / spread.clamp(min=1e-12)
    ).unsqueeze(-1)
    camera = torch.cat([scale, end[..., 0, :] - scale * start[..., 0, :]], -1)
    return torch.where((scale > 0) & (spread.unsqueeze(-1) > 1e-10), camera, 0)


def to_image(points: Tensor, camera: Tensor) -> Tensor:
    """``[..., N, 3]`` through ``camera`` ``[..., 3]``. Depth is scaled like x and y."""
    centre = torch.nn.functional.pad(camera[..., 1:], (0, 1))
    return torch.addcmul(centre.unsqueeze(-2), points, camera[..., None, :1])
