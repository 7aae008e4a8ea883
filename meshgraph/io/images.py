"""Photos, as upright 8-bit RGB."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from meshgraph.io.atomic import atomic_path
from meshgraph.io.files import reading

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm")
MAX_PIXELS = 150_000_000
"""The largest picture. A medium-format camera has 100 million pixels."""

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")  # EPS would run a program
_BEHIND = (128, 128, 128)  # what shows through where a picture is transparent


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it has {width:,} x {height:,} pixels; the limit is {MAX_PIXELS:,}")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise ValueError(
            f"an image must have shape [height, width] or [height, width, 1 to 4 channels], "
            f"got {list(array.shape)}"
        )
    check_size(array.shape[1], array.shape[0])
    if array.dtype != np.uint8:
        low, high = float(array.min()), float(array.max())
        if not (low > -0.1 and high < 65536):
            raise ValueError(f"an image's values must be from 0 to 65,535, got {low} to {high}")
        # A little overshoot is what resampling leaves, not a sign of the next larger range.
        white = 1 if high < 2 and array.dtype.kind in "fb" else 255 if high < 300 else 65535
        array = (array.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _to_rgb(image: Image.Image) -> Image.Image:
    check_size(*image.size)
    image = ImageOps.exif_transpose(image) if image.getexif() else image
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, _BEHIND), image.convert("RGBA"))
    return image.convert("RGB")


def read_image(source: str | os.PathLike[str] | Image.Image | np.ndarray | Tensor) -> Image.Image:
    """An RGB picture, turned as its EXIF data says.

    Args:
        source: A file, a Pillow image, or an array ``[height, width]`` or ``[height, width, C]``
            with values up to 1, 255 or 65,535.
    """
    if isinstance(source, Image.Image):
        return _to_rgb(source)
    if not isinstance(source, str | os.PathLike):
        array: Any = source.detach().cpu() if isinstance(source, Tensor) else source
        return _to_rgb(_from_array(np.asarray(array)))
    with reading(Path(source)), Path(source).open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        Image.init()
        try:
            return _to_rgb(Image.open(file, formats=[f for f in _FORMATS if f in Image.OPEN]))
        except Image.UnidentifiedImageError:
            raise ValueError(f"it is not a picture in {', '.join(_FORMATS)} format") from None
        except Image.DecompressionBombError:
            raise ValueError(f"it has more pixels than the limit of {MAX_PIXELS:,}") from None
        except (OSError, SyntaxError, EOFError, TypeError) as error:
            raise ValueError(f"it is damaged: {error}") from error


def write_image(path: str | os.PathLike[str], image: Image.Image) -> None:
    """Writes atomically, in the format of the suffix and without the source's metadata."""
    bare = image.copy()
    bare.info = {}
    with atomic_path(path) as scratch:
        bare.save(scratch, quality=92, compress_level=3)
