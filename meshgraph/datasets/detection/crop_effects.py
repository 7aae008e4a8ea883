"""Random changes to a batch of crops ``[B, 3, H, W]``, from 0 to 1, that leave labels as they are.

Each is a fixed series of tensor operations on the crops' device.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.detection.draws import Draws

_EDGE_SHARPNESS = 12  # an occluder fades out over the last twelfth of its radius
_BLUR_RADIUS = 6  # pixels
_BLURRED_SHARE = 0.25
_DOWNSAMPLED_SHARE = 0.04  # for each of the factors
_DOWNSAMPLING_FACTORS = (1.6, 2.3, 3.2)


def _per_crop_shape(images: Tensor) -> tuple[int, int, int, int]:
    """The shape of a tensor with one value for each crop."""
    return len(images), 1, 1, 1


def _along_and_across(dx: Tensor, dy: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Offsets ``[B, 1, 1, W]`` and ``[B, 1, H, 1]``, along and across a random direction."""
    angle = draws.uniform(*_per_crop_shape(dx), high=math.pi)
    along = dx * angle.cos() + dy * angle.sin()
    across = dy * angle.cos() - dx * angle.sin()
    return along, across


def occlude(
    images: Tensor, centres: Tensor, chance: float, max_radius: float, draws: Draws
) -> Tensor:
    """Covers an ellipse or a rectangle with a patch of another crop, or with one of its colours.

    Args:
        centres: ``[B, 2]``, from 0 to 1 across the crops.
        chance: The probability that a crop is occluded.
        max_radius: Half of the longest side, as a share of the crops' height.
    """
    batch_size, _, height, width = images.shape
    per_crop = _per_crop_shape(images)

    # Each pixel's offset from the centre, as a share of the height.
    x, y = centres.view(batch_size, 2, 1, 1).split(1, dim=1)
    columns = torch.arange(width, device=images.device) + 0.5
    rows = torch.arange(height, device=images.device).unsqueeze(1) + 0.5
    dx = (columns - x * width) / height
    dy = rows / height - y

    # Its distance from the centre, which is 1 on the shape's outline.
    along, across = _along_and_across(dx, dy, draws)
    along = along.abs() / draws.uniform(*per_crop, low=0.04, high=max_radius)
    across = across.abs() / draws.uniform(*per_crop, low=0.03, high=0.7 * max_radius)
    is_round = draws.chance(*per_crop, p=0.5)
    distance = torch.where(is_round, along.hypot(across), along.maximum(across))
    is_occluded = draws.chance(*per_crop, p=chance)
    opacity = (_EDGE_SHARPNESS * (1 - distance)).clamp(0, 1) * is_occluded

    # Shifted, so that the patch does not show joints where this person's are likely to be.
    patches = images[draws.permutation(batch_size)]
    patches = patches.roll(shifts=(height // 2, width // 3), dims=(2, 3))
    is_one_colour = draws.chance(*per_crop, p=0.25)
    first_pixel = patches[..., :1, :1]
    patches = torch.where(is_one_colour, first_pixel, patches)
    return images.lerp(patches, opacity)


def change_colours(images: Tensor, draws: Draws) -> Tensor:
    """Changes hue, saturation, tint, contrast, brightness and gamma."""
    per_crop = _per_crop_shape(images)

    # The hue moves part of the way to a rotation of the channels, in either direction.
    hue_shift = draws.uniform(*per_crop) * draws.chance(*per_crop, p=0.25)
    is_forward = draws.chance(*per_crop, p=0.5)
    rotated = torch.where(is_forward, images.roll(1, dims=1), images.roll(-1, dims=1))
    images = images.lerp(rotated, hue_shift)

    saturation = draws.uniform(*per_crop, low=0.5, high=1.5)
    keeps_colour = draws.chance(*per_crop, p=0.92)  # the others turn grey
    grey = images.mean(1, keepdim=True)
    images = grey.lerp(images, saturation * keeps_colour)

    contrast = draws.uniform(*per_crop, low=0.6, high=1.3)
    tint = draws.normal(len(images), 3, 1, 1, std=0.07).exp()
    brightness = draws.normal(*per_crop, std=0.16)
    offset = images.mean((1, 2, 3), keepdim=True) * (1 - contrast + brightness)
    images = torch.addcmul(offset, images, contrast * tint).clamp(0, 1)

    gamma = draws.normal(*per_crop, std=0.2).exp()
    return images**gamma


def _blur_kernels(images: Tensor, draws: Draws) -> Tensor:
    """``[B, 1, 13, 13]``: Gaussians that sum to 1, of which half are round and half are streaks."""
    per_crop = _per_crop_shape(images)
    taps = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device=images.device)
    dx = taps.expand(len(images), 1, 1, -1)
    along, across = _along_and_across(dx, dx.mT, draws)

    is_streak = draws.chance(*per_crop, p=0.5)
    std = draws.uniform(*per_crop, low=0.5, high=1.8)
    along = along / torch.where(is_streak, 2.5 * std, std)
    across = across / torch.where(is_streak, 0.5, std)
    kernels = (-0.5 * (along.square() + across.square())).exp()
    return kernels / kernels.sum((2, 3), keepdim=True)


def blur(images: Tensor, draws: Draws) -> Tensor:
    """Puts half of the crops out of focus, and smears the others in one direction."""
    # Each channel of each crop is one group of a single convolution.
    channels = images.shape[1]
    kernels = _blur_kernels(images, draws).repeat_interleave(channels, dim=0)
    planes = functional.pad(images, [_BLUR_RADIUS] * 4, mode="replicate").flatten(0, 1)
    blurred = functional.conv2d(planes.unsqueeze(0), kernels, groups=len(planes))
    return blurred.reshape(images.shape)


def coarsen(images: Tensor, factor: float) -> Tensor:
    """Lowers the resolution: downsamples by ``factor``, and upsamples to the same size again."""
    size = images.shape[2:]
    small = functional.interpolate(images, [round(side / factor) for side in size], mode="bilinear")
    return functional.interpolate(small, size, mode="bilinear")


def degrade(images: Tensor, draws: Draws) -> Tensor:
    """Blurs some crops, lowers the resolution of others, and adds noise to some."""
    batch_size = len(images)
    per_crop = _per_crop_shape(images)
    images = images.clone()

    chosen = draws.permutation(batch_size)[: round(_BLURRED_SHARE * batch_size)]
    if len(chosen):
        images.index_copy_(0, chosen, blur(images[chosen], draws))

    for factor in _DOWNSAMPLING_FACTORS:
        chosen = draws.permutation(batch_size)[: round(_DOWNSAMPLED_SHARE * batch_size)]
        if len(chosen):
            images.index_copy_(0, chosen, coarsen(images[chosen], factor))

    noise_std = draws.uniform(*per_crop, high=0.05) * draws.chance(*per_crop, p=0.35)
    return torch.addcmul(images, draws.normal(*images.shape), noise_std).clamp(0, 1)
