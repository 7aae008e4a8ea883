"""Random changes to a training picture that leave its labels as they are."""

import numpy as np
from PIL import Image, ImageFilter

_GREY = np.array([0.299, 0.587, 0.114])


def recolour(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Changes saturation, tint, contrast and brightness, and blurs at times."""
    saturation = 0.0 if random.random() < 0.05 else random.uniform(0.5, 1.4)
    matrix = saturation * np.eye(3) + (1 - saturation) * _GREY
    contrast = random.uniform(0.7, 1.25)
    matrix *= contrast * np.exp(random.normal(0, 0.06, (3, 1)))
    shift = np.full(3, 110 * (1 - contrast) + random.normal(0, 14))
    image = image.convert("RGB", tuple(np.column_stack([matrix, shift]).ravel()))
    if random.random() < 0.12:
        image = image.filter(ImageFilter.BoxBlur(random.uniform(0.5, 1.5)))
    return image


def occlude(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Covers a rectangle with a mirrored and enlarged bit of the picture's edge."""
    size = np.array(image.size)
    extent = np.ceil(size * random.uniform(0.08, 0.3, 2)).astype(int)
    corner = random.integers(0, 2, 2) * (size - extent / 2)
    patch = image.resize(tuple(extent), box=(*corner, *(corner + extent / 2)))
    covered = image.copy()
    covered.paste(patch, tuple(random.integers(0, size - extent + 1).tolist()))
    return covered
