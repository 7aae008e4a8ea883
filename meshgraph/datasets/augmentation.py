"""Random changes to a training picture that leave its labels as they are."""

import numpy as np
from PIL import Image, ImageFilter

_LUMINANCE = np.array([0.299, 0.587, 0.114])  # of red, green and blue
_MID_GREY = 110  # the level that a change of contrast leaves as it is
_GREYSCALE_CHANCE = 0.05
_BLUR_CHANCE = 0.12


def recolour(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Colour jitter: saturation, tint, contrast and brightness, and sometimes a blur."""
    saturation = 0.0 if random.random() < _GREYSCALE_CHANCE else random.uniform(0.5, 1.4)
    contrast = random.uniform(0.7, 1.25)
    tint = np.exp(random.normal(0, 0.06, (3, 1)))
    brightness = random.normal(0, 14)

    # All four are one affine map of the colours, which Pillow applies in one pass.
    matrix = saturation * np.eye(3) + (1 - saturation) * _LUMINANCE
    matrix *= contrast * tint
    offset = np.full(3, _MID_GREY * (1 - contrast) + brightness)
    image = image.convert("RGB", tuple(np.column_stack([matrix, offset]).ravel()))

    if random.random() < _BLUR_CHANCE:
        image = image.filter(ImageFilter.BoxBlur(random.uniform(0.5, 1.5)))
    return image


def occlude(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Random erasing: fills a rectangle with one of the picture's corners, at twice its size."""
    image_size = np.array(image.size)
    patch_size = np.ceil(image_size * random.uniform(0.08, 0.3, size=2)).astype(int)
    source_size = patch_size / 2
    corner = random.integers(0, 2, size=2)  # left or right, and top or bottom
    source = corner * (image_size - source_size)
    patch = image.resize(tuple(patch_size), box=(*source, *(source + source_size)))

    destination = random.integers(0, image_size - patch_size + 1)
    occluded = image.copy()
    occluded.paste(patch, tuple(destination.tolist()))
    return occluded
