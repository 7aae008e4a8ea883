"""Batches of crops as affine maps: choosing them at random, and cutting them out on a device."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.detection.draws import Draws
from meshgraph.models import CropPoseNet

# Half-body augmentation: how often a crop is on a box around these joints, not the labelled box.
_UPPER_BODY_CHANCE = 0.14
_LOWER_BODY_CHANCE = 0.06
_ALL_JOINTS_CHANCE = 0.15
_MIN_JOINTS = 4  # with fewer labelled joints, the labelled box is used
_HIPS = slice(11, 13)  # in coco17, the upper body comes before them and the legs after
_FAR = 1e6  # pixels: beyond any picture


class Frames(NamedTuple):
    """Where ``B`` crops lie in their pictures, as parallelograms."""

    centres: Tensor
    """``[B, 2]``, in pixels."""
    across: Tensor
    """``[B, 2]``: from a crop's left edge to its right one."""
    down: Tensor
    """``[B, 2]``: from its top edge to its bottom one."""

    def take(self, rows: slice) -> "Frames":
        return Frames._make(column[rows] for column in self)

    @property
    def areas(self) -> Tensor:
        """``[B]``, in pixels. That of a mirrored crop is negative."""
        return _cross(self.across, self.down)

    @property
    def is_mirrored(self) -> Tensor:
        return self.areas < 0

    def to_crop_coordinates(self, pixels: Tensor) -> Tensor:
        """From the pictures' pixels ``[B, J, 2]`` to the crops' coordinates, 0 to 1."""
        offsets = pixels - self.centres.unsqueeze(1)
        x = _cross(offsets, self.down.unsqueeze(1))
        y = _cross(self.across.unsqueeze(1), offsets)
        return torch.stack([x, y], -1) / self.areas.view(-1, 1, 1) + 0.5

    def cut(self, pictures: Tensor, size: tuple[int, int]) -> Tensor:
        """``[B, C, *size]`` from square float pictures ``[B, C, S, S]``, with 0 outside them."""
        height, width = size
        x = _pixel_centres(width, pictures.device).view(-1, 1)
        y = _pixel_centres(height, pictures.device).view(-1, 1, 1)

        # grid_sample's coordinates run from -1 to 1 across a picture.
        scale = 2 / pictures.shape[-1]
        centres = self.centres.view(-1, 1, 1, 2) * scale - 1
        across = self.across.view(-1, 1, 1, 2) * scale
        down = self.down.view(-1, 1, 1, 2) * scale
        grid = centres + x * across + y * down
        return functional.grid_sample(pictures, grid, align_corners=False)


def _pixel_centres(count: int, device: torch.device) -> Tensor:
    """``[count]``, along a side that runs from -0.5 to 0.5."""
    return (torch.arange(count, device=device) + 0.5) / count - 0.5


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _box_around(points: Tensor, chosen: Tensor, person_boxes: Tensor) -> Tensor:
    """``[B, 4]``: a loose box around the ``chosen`` points, never tiny beside the person's."""
    ignored = ~chosen.unsqueeze(-1)
    top_left = points.masked_fill(ignored, _FAR).amin(1)
    bottom_right = points.masked_fill(ignored, -_FAR).amax(1)
    long_side = (person_boxes[:, 2:] - person_boxes[:, :2]).amax(1, keepdim=True)
    half_size = (0.6 * (bottom_right - top_left)).maximum(0.18 * long_side)
    middle = (top_left + bottom_right) / 2
    return torch.cat([middle - half_size, middle + half_size], 1)


def _random_boxes(boxes: Tensor, points: Tensor, labelled: Tensor, draws: Draws) -> Tensor:
    """The person's box, or one around the joints of their upper body, lower body or whole body."""
    count, num_joints = labelled.shape
    kind = draws.uniform(count, 1)
    wants_upper_body = kind < _UPPER_BODY_CHANCE
    wants_all_joints = kind > _UPPER_BODY_CHANCE + _LOWER_BODY_CHANCE  # only read if wants_joints
    wants_joints = kind < _UPPER_BODY_CHANCE + _LOWER_BODY_CHANCE + _ALL_JOINTS_CHANCE

    joint = torch.arange(num_joints, device=boxes.device)
    without_hips = draws.chance(count, 1, p=0.5)
    in_upper_body = joint < torch.where(without_hips, _HIPS.start, _HIPS.stop)
    in_lower_body = joint >= _HIPS.start
    wanted = torch.where(wants_upper_body, in_upper_body, in_lower_body | wants_all_joints)

    chosen = wanted & labelled
    has_enough = chosen.sum(1, keepdim=True) >= _MIN_JOINTS
    return torch.where(wants_joints & has_enough, _box_around(points, chosen, boxes), boxes)


def _random_angles(count: int, draws: Draws) -> Tensor:
    """``[count, 1]`` radians: mostly small or 0, and sometimes uniform over the circle."""
    slight = draws.normal(count, 1, std=0.45) * draws.chance(count, 1, p=0.65)
    any_angle = draws.uniform(count, 1, low=-math.pi, high=math.pi)
    return torch.where(draws.chance(count, 1, p=0.06), any_angle, slight)


def random_frames(
    boxes: Tensor, points: Tensor, labelled: Tensor, aspect: float, draws: Draws
) -> Frames:
    """Crops on people or their halves, which are scaled, stretched, shifted, rotated and mirrored.

    Args:
        boxes: ``[B, 4]``: x0, y0, x1, y1.
        points: ``[B, J, 2]``, with ``coco17`` first and then the feet.
        labelled: ``[B, J]``.
        aspect: A crop's width over its height.
    """
    count = len(boxes)
    top_left, bottom_right = _random_boxes(boxes, points, labelled, draws).chunk(2, 1)
    box_size = bottom_right - top_left
    box_width, box_height = box_size.chunk(2, 1)

    scale = draws.normal(count, 1, std=0.19).clamp(-0.4, 0.45).exp()
    stretch = draws.normal(count, 1, std=0.08).exp()
    mirrored = draws.chance(count, 1, p=0.5)
    angle = _random_angles(count, draws)
    shift = draws.normal(count, 2, std=0.07)

    height = CropPoseNet.margin * box_height.maximum(box_width / aspect) * scale
    width = aspect * height * stretch
    width = torch.where(mirrored, -width, width)
    return Frames(
        centres=(top_left + bottom_right) / 2 + box_size * shift,
        across=width * torch.cat([angle.cos(), angle.sin()], 1),
        down=height * torch.cat([-angle.sin(), angle.cos()], 1),
    )


def random_windows(sizes: Tensor, aspect: float, draws: Draws) -> Frames:
    """Upright crops that lie wholly within pictures of the widths and heights ``[B, 2]``."""
    count = len(sizes)
    picture_width, picture_height = sizes.chunk(2, 1)
    max_height = picture_height.minimum(picture_width / aspect)
    height = max_height * draws.uniform(count, 1, low=0.35, high=1.0)
    width = aspect * height
    extent = torch.cat([width, height], 1)
    zero = torch.zeros_like(height)
    return Frames(
        centres=extent / 2 + (sizes - extent) * draws.uniform(count, 2),
        across=torch.cat([width, zero], 1),
        down=torch.cat([zero, height], 1),
    )
