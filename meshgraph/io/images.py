"""Photos, as upright 8-bit RGB."""

import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from meshgraph.io.atomic import atomic_path
from meshgraph.io.files import reading

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm")
MAX_PIXELS = 150_000_000
"""The largest picture. A medium-format camera has 100 million pixels."""

# Pillow may open only these. Its EPS reader, for one, would start an external program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_BACKGROUND = (128, 128, 128)  # what shows through where a picture is transparent


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it has {width:,} x {height:,} pixels; the limit is {MAX_PIXELS:,}")


def _white_level(array: np.ndarray) -> int:
    """The value that stands for white: 1, 255 or 65,535, going by the largest in the array."""
    low = float(array.min())
    high = float(array.max())
    # Resampling overshoots a little, so each range has some room around it.
    if not (low > -0.1 and high < 65536):
        raise ValueError(f"an image's values must be from 0 to 65,535, got {low} to {high}")
    if high < 2 and array.dtype.kind in "fb":  # floats or booleans
        return 1
    return 255 if high < 300 else 65535


def _from_array(array: np.ndarray) -> Image.Image:
    has_channels = array.ndim == 3 and 1 <= array.shape[2] <= 4
    if array.ndim != 2 and not has_channels:
        raise ValueError(
            "an image must have shape [height, width] or [height, width, 1 to 4 channels], "
            f"got {list(array.shape)}"
        )
    height, width = array.shape[:2]
    _check_size(width, height)

    if array.dtype != np.uint8:
        gain = 255 / _white_level(array)
        array = (array.astype(np.float32) * gain).round().clip(0, 255).astype(np.uint8)
    if has_channels and array.shape[2] == 1:
        array = array[..., 0]
    return Image.fromarray(array)


def _to_upright_rgb(image: Image.Image) -> Image.Image:
    _check_size(*image.size)
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # wide integers and floats, which Pillow would clip
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, _BACKGROUND)
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


def _read_file(path: Path) -> Image.Image:
    with reading(path), path.open("rb") as file, warnings.catch_warnings():
        # MAX_PIXELS takes the place of the lower limit at which Pillow warns.
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        Image.init()
        installed_formats = [name for name in _FORMATS if name in Image.OPEN]
        try:
            return _to_upright_rgb(Image.open(file, formats=installed_formats))
        except Image.UnidentifiedImageError:
            raise ValueError(f"it is not a picture in {', '.join(_FORMATS)} format") from None
        except Image.DecompressionBombError:
            raise ValueError(f"it has more pixels than the limit of {MAX_PIXELS:,}") from None
        except (OSError, SyntaxError, EOFError, TypeError) as error:
            raise ValueError(f"it is damaged: {error}") from error


def read_image(source: str | os.PathLike[str] | Image.Image | np.ndarray | Tensor) -> Image.Image:
    """An RGB picture, turned as its EXIF data says.

    Args:
        source: A file, a Pillow image, or an array ``[height, width]`` or ``[height, width, C]``
            with values up to 1, 255 or 65,535.
    """
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source))
    if isinstance(source, Image.Image):
        return _to_upright_rgb(source)
    if isinstance(source, Tensor):
        source = source.detach().cpu()
    return _to_upright_rgb(_from_array(np.asarray(source)))


def write_image(path: str | os.PathLike[str], image: Image.Image) -> None:
    """Writes atomically, in the format of the suffix and without the source's metadata."""
    without_metadata = image.copy()
    without_metadata.info = {}
    with atomic_path(path) as scratch:
        # Lossy formats read quality, and PNG reads compress_level.
        without_metadata.save(scratch, quality=92, compress_level=3)
