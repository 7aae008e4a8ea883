"""Batches of crops as affine maps: choosing them at random, and cutting them out on a device."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.detection.draws import Draws
from meshgraph.models import CropPoseNet

# Chances that a crop is on the box around some joints, and not on the person's own:
_UPPER_BODY = 0.14
_LOWER_BODY = 0.06
_ALL_JOINTS = 0.15
_HIPS = slice(11, 13)  # in coco17, the upper body comes before them and the legs after


class Frames(NamedTuple):
    """``B`` parallelograms in pictures."""

    centres: Tensor
    """``[B, 2]``, in pixels."""
    across: Tensor
    """``[B, 2]``: from a crop's left edge to its right one."""
    down: Tensor
    """``[B, 2]``: from its top edge to its bottom one."""

    def part(self, rows: slice) -> "Frames":
        return Frames._make(column[rows] for column in self)

    @property
    def areas(self) -> Tensor:
        """``[B]``, in pixels. That of a mirrored crop is negative."""
        return _cross(self.across, self.down)

    def inside(self, pixels: Tensor) -> Tensor:
        """From the pictures' pixels ``[B, J, 2]`` to the crops' coordinates, 0 to 1."""
        offsets = pixels - self.centres.unsqueeze(1)
        x = _cross(offsets, self.down.unsqueeze(1))
        y = _cross(self.across.unsqueeze(1), offsets)
        return torch.stack([x, y], -1) / self.areas.view(-1, 1, 1) + 0.5

    def cut(self, pictures: Tensor, size: tuple[int, int]) -> Tensor:
        """``[B, C, *size]`` from square float pictures ``[B, C, S, S]``, with 0 outside them."""
        y, x = ((torch.arange(side, device=pictures.device) + 0.5) / side - 0.5 for side in size)
        centres, across, down = (
            column.view(-1, 1, 1, 2) * (2 / pictures.shape[-1]) for column in self
        )
        grid = (centres - 1 + x.view(-1, 1) * across) + y.view(-1, 1, 1) * down
        return functional.grid_sample(pictures, grid, align_corners=False)


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _random_boxes(boxes: Tensor, points: Tensor, labelled: Tensor, draws: Draws) -> Tensor:
    """The person's box, or one around the joints of their upper body, lower body or whole body."""
    count, joints = labelled.shape
    joint = torch.arange(joints, device=boxes.device)
    kind = draws.uniform(count, 1)
    upper = joint < torch.where(draws.chance(count, 1, p=0.5), _HIPS.start, _HIPS.stop)
    lower = joint >= _HIPS.start
    chosen = torch.where(kind < _UPPER_BODY, upper, lower | (kind > _UPPER_BODY + _LOWER_BODY))
    chosen = (chosen & labelled).unsqueeze(-1)
    low = points.masked_fill(~chosen, 1e6).amin(1)
    high = points.masked_fill(~chosen, -1e6).amax(1)
    long_side = (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True)
    half = (0.6 * (high - low)).maximum(0.18 * long_side)
    middle = (low + high) / 2
    taken = (kind < _UPPER_BODY + _LOWER_BODY + _ALL_JOINTS) & (chosen.sum(1) >= 4)
    return torch.where(taken, torch.cat([middle - half, middle + half], 1), boxes)


def random_frames(
    boxes: Tensor, points: Tensor, labelled: Tensor, aspect: float, draws: Draws
) -> Frames:
    """Crops on people or their halves, which are scaled, stretched, shifted, turned and mirrored.

    Args:
        boxes: ``[B, 4]``: x0, y0, x1, y1.
        points: ``[B, J, 2]``, with ``coco17`` first and then the feet.
        labelled: ``[B, J]``.
        aspect: A crop's width over its height.
    """
    count = len(boxes)
    low, high = _random_boxes(boxes, points, labelled, draws).chunk(2, 1)
    box_width, box_height = (high - low).chunk(2, 1)
    height = CropPoseNet.margin * box_height.maximum(box_width / aspect)
    height = height * draws.normal(count, 1, std=0.19).clamp(-0.4, 0.45).exp()
    width = aspect * height * draws.normal(count, 1, std=0.08).exp()
    width = torch.where(draws.chance(count, 1, p=0.5), -width, width)
    slight = draws.normal(count, 1, std=0.45) * draws.chance(count, 1, p=0.65)
    any_angle = draws.uniform(count, 1, low=-math.pi, high=math.pi)
    angle = torch.where(draws.chance(count, 1, p=0.06), any_angle, slight)
    return Frames(
        centres=(low + high) / 2 + (high - low) * draws.normal(count, 2, std=0.07),
        across=width * torch.cat([angle.cos(), angle.sin()], 1),
        down=height * torch.cat([-angle.sin(), angle.cos()], 1),
    )


def random_windows(sizes: Tensor, aspect: float, draws: Draws) -> Frames:
    """Upright crops that lie wholly within pictures of the widths and heights ``[B, 2]``."""
    count = len(sizes)
    largest = sizes[:, 1:].minimum(sizes[:, :1] / aspect)
    height = largest * draws.uniform(count, 1, low=0.35, high=1.0)
    extent = torch.cat([aspect * height, height], 1)
    return Frames(
        centres=extent / 2 + (sizes - extent) * draws.uniform(count, 2),
        across=functional.pad(aspect * height, (0, 1)),
        down=functional.pad(height, (1, 0)),
    )
