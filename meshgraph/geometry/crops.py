"""Square crops of pictures. The first pixel covers 0 to 1, so its centre is at 0.5."""

import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

PADDING = (124, 116, 104)
"""The fill colour for what lies outside a picture: ImageNet's mean."""

_UNIT_SQUARE = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
_MAX_UNFILTERED_SHRINK = 1.3  # Pillow's affine transform does not filter, so more would alias


class Crop(NamedTuple):
    """A square of ``side`` pixels around ``x``, ``y``, rotated by ``angle`` radians."""

    x: float
    y: float
    side: float
    angle: float = 0.0
    mirrored: bool = False

    @classmethod
    def around(cls, box: np.ndarray, margin: float) -> "Crop":
        """Centred on the box ``(x0, y0, x1, y1)``; the side is ``margin`` times its long side."""
        x0, y0, x1, y1 = map(float, box)
        long_side = max(x1 - x0, y1 - y0)
        return cls(x=(x0 + x1) / 2, y=(y0 + y1) / 2, side=margin * long_side)

    @property
    def axes(self) -> np.ndarray:
        """``[2, 2]``: the crop's x and y axes in the picture, as columns."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        rotation = np.array([[cos, -sin], [sin, cos]])
        x_sign = -1 if self.mirrored else 1
        return rotation * [x_sign, 1]

    def inside(self, pixels: np.ndarray) -> np.ndarray:
        """From the picture's pixels ``[..., 2]`` to the crop's coordinates, 0 to 1."""
        return (pixels - [self.x, self.y]) @ self.axes / self.side + 0.5

    def outside(self, points: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`inside`."""
        return (points - 0.5) * self.side @ self.axes.T + [self.x, self.y]

    def cut(self, image: Image.Image, size: int) -> Image.Image:
        """The crop as a picture of ``size`` x ``size``, without aliasing."""
        corners = self.outside(_UNIT_SQUARE)

        # The part of the picture that the crop covers, with a pixel to spare.
        low = np.floor(corners.min(0) - 1).clip(0, image.size)
        high = np.ceil(corners.max(0) + 1).clip(0, image.size)
        if (high <= low).any():
            return Image.new(image.mode, (size, size), PADDING)

        # For strong downscaling, that part is first resized with antialiasing.
        if self.side > _MAX_UNFILTERED_SHRINK * size:
            width, height = np.ceil((high - low) * size / self.side).astype(int).tolist()
            box = (*low, *high)
            image = image.resize((width, height), Image.Resampling.BILINEAR, box, reducing_gap=3)
            corners = (corners - low) * image.size / (high - low)

        top_left, top_right, bottom_left, _ = corners
        step_right = (top_right - top_left) / size
        step_down = (bottom_left - top_left) / size
        matrix = np.column_stack([step_right, step_down, top_left])
        return image.transform(
            (size, size),
            Image.Transform.AFFINE,
            matrix.ravel().tolist(),
            Image.Resampling.BILINEAR,
            fillcolor=PADDING,
        )


def pixels(image: Image.Image) -> Tensor:
    """An RGB picture as a uint8 tensor ``[3, height, width]``."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)
