"""Random changes to a batch of crops ``[B, 3, H, W]``, from 0 to 1, that leave labels as they are.

Each is a fixed series of tensor operations on the crops' device.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.detection.draws import Draws

_BLUR_RADIUS = 6  # pixels
_BLURRED_SHARE = 0.25
_COARSE_SHARE = 0.04  # for each of the factors
_COARSE_FACTORS = (1.6, 2.3, 3.2)


def _turned(dx: Tensor, dy: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Offsets ``[B, 1, 1, W]`` and ``[B, 1, H, 1]`` along and across a random direction."""
    angle = draws.uniform(len(dx), 1, 1, 1, high=math.pi)
    return dx * angle.cos() + dy * angle.sin(), dy * angle.cos() - dx * angle.sin()


def cover(images: Tensor, centres: Tensor, chance: float, largest: float, draws: Draws) -> Tensor:
    """Covers an ellipse or a rectangle with a patch of another crop, or with one of its colours.

    Args:
        centres: ``[B, 2]``, from 0 to 1 across the crops.
        largest: Half of the longest side, as a share of the crops' height.
    """
    count, _, height, width = images.shape
    x, y = centres.view(count, 2, 1, 1).split(1, dim=1)
    dx = (torch.arange(width, device=images.device) + 0.5 - x * width) / height
    dy = (torch.arange(height, device=images.device).unsqueeze(1) + 0.5) / height - y
    along, across = _turned(dx, dy, draws)
    along = along.abs() / draws.uniform(count, 1, 1, 1, low=0.04, high=largest)
    across = across.abs() / draws.uniform(count, 1, 1, 1, low=0.03, high=0.7 * largest)
    is_round = draws.chance(count, 1, 1, 1, p=0.5)
    distance = torch.where(is_round, along.hypot(across), along.maximum(across))
    opacity = (12 * (1 - distance)).clamp(0, 1) * draws.chance(count, 1, 1, 1, p=chance)
    # Shifted, so that the patch does not show joints where this person's are likely to be.
    patches = images[draws.order(count)].roll((height // 2, width // 3), (2, 3))
    patches = torch.where(draws.chance(count, 1, 1, 1, p=0.25), patches[..., :1, :1], patches)
    return images.lerp(patches, opacity)


def change_colours(images: Tensor, draws: Draws) -> Tensor:
    """Changes hue, saturation, tint, contrast, brightness and gamma."""
    count = len(images)
    each = (count, 1, 1, 1)
    hue = draws.uniform(*each) * draws.chance(*each, p=0.25)
    turned = torch.where(draws.chance(*each, p=0.5), images.roll(1, 1), images.roll(-1, 1))
    images = images.lerp(turned, hue)
    saturation = draws.uniform(*each, low=0.5, high=1.5) * draws.chance(*each, p=0.92)
    images = images.mean(1, keepdim=True).lerp(images, saturation)
    contrast = draws.uniform(*each, low=0.6, high=1.3)
    gain = contrast * draws.normal(count, 3, 1, 1, std=0.07).exp()
    level = images.mean((1, 2, 3), keepdim=True)
    offset = level * (1 - contrast + draws.normal(*each, std=0.16))
    images = torch.addcmul(offset, images, gain).clamp(0, 1)
    return images ** draws.normal(*each, std=0.2).exp()


def blur(images: Tensor, draws: Draws) -> Tensor:
    """Half of the crops are out of focus, and the others are smeared in one direction."""
    count, channels = images.shape[:2]
    taps = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device=images.device)
    dx = taps.expand(count, 1, 1, -1)
    along, across = _turned(dx, dx.mT, draws)
    is_motion = draws.chance(count, 1, 1, 1, p=0.5)
    focus = draws.uniform(count, 1, 1, 1, low=0.5, high=1.8)
    along = along / torch.where(is_motion, 2.5 * focus, focus)
    across = across / torch.where(is_motion, 0.5, focus)
    kernels = (-0.5 * (along.square() + across.square())).exp()
    kernels = kernels / kernels.sum((2, 3), keepdim=True)
    kernels = kernels.expand(-1, channels, -1, -1).flatten(0, 1).unsqueeze(1)
    planes = functional.pad(images, [_BLUR_RADIUS] * 4, mode="replicate").flatten(0, 1)
    blurred = functional.conv2d(planes.unsqueeze(0), kernels, groups=len(planes))
    return blurred.reshape(images.shape)


def coarsen(images: Tensor, factor: float) -> Tensor:
    """As if the crops had been enlarged by ``factor``."""
    size = images.shape[2:]
    small = functional.interpolate(images, [round(side / factor) for side in size], mode="bilinear")
    return functional.interpolate(small, size, mode="bilinear")


def degrade(images: Tensor, draws: Draws) -> Tensor:
    """Blurs some crops, lowers the resolution of others, and adds noise to some."""
    count = len(images)
    images = images.clone()
    chosen = draws.order(count)[: round(_BLURRED_SHARE * count)]
    if len(chosen):
        images.index_copy_(0, chosen, blur(images[chosen], draws))
    for factor in _COARSE_FACTORS:
        chosen = draws.order(count)[: round(_COARSE_SHARE * count)]
        if len(chosen):
            images.index_copy_(0, chosen, coarsen(images[chosen], factor))
    spread = draws.uniform(count, 1, 1, 1, high=0.05) * draws.chance(count, 1, 1, 1, p=0.35)
    return torch.addcmul(images, draws.normal(*images.shape), spread).clamp(0, 1)
