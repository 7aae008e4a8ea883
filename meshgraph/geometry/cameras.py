"""Weak-perspective cameras."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

_EPS = 1e-12
_MIN_VARIANCE = 1e-10  # joints with less variance than this coincide, so no scale can be fitted


class Camera(NamedTuple):
    """``pixels = scale * (x, y) + centre``, for metres in camera axes.

    It approximates a distant pinhole camera: one with a focal length of ``f`` pixels would be
    ``f / scale`` metres from the origin.
    """

    scale: float
    """Pixels per metre."""
    centre: np.ndarray
    """``[2]``: the pixel on which the origin falls."""

    def project(self, points: ArrayLike) -> np.ndarray:
        """``[..., 3] -> [..., 2]``."""
        return self.scale * np.asarray(points)[..., :2] + self.centre


def fit_camera(joints: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """The camera that brings 3D ``joints`` nearest to 2D ``points``, by weighted least squares.

    Args:
        joints: ``[..., J, C]``, of which x and y are read.
        points: ``[..., J, C]``, likewise.
        weights: ``[..., J]``. A joint whose weight is 0 may be NaN.

    Returns:
        ``[..., 3]``: the scale, then the centre's x and y. It is all zeros where fewer than two
        joints have a weight, or no positive scale fits.
    """
    weights = (weights / weights.sum(-1, keepdim=True).clamp(min=_EPS)).unsqueeze(-1)
    source = torch.where(weights > 0, joints[..., :2], 0)
    target = torch.where(weights > 0, points[..., :2], 0)
    source_mean = (source * weights).sum(-2, keepdim=True)
    target_mean = (target * weights).sum(-2, keepdim=True)

    variance = ((source - source_mean).square() * weights).sum((-2, -1))
    covariance = ((source - source_mean) * (target - target_mean) * weights).sum((-2, -1))
    scale = (covariance / variance.clamp(min=_EPS)).unsqueeze(-1)
    centre = target_mean.squeeze(-2) - scale * source_mean.squeeze(-2)

    fits = (scale > 0) & (variance.unsqueeze(-1) > _MIN_VARIANCE)
    return torch.where(fits, torch.cat([scale, centre], -1), 0)


def to_image(points: Tensor, camera: Tensor) -> Tensor:
    """Projects ``points`` ``[..., N, 3]``, and keeps their depth, which is scaled like x and y.

    Args:
        camera: ``[..., 3]``, as :func:`fit_camera` gives it.
    """
    centre = torch.nn.functional.pad(camera[..., 1:], (0, 1))
    scale = camera[..., None, :1]
    return torch.addcmul(centre.unsqueeze(-2), points, scale)
