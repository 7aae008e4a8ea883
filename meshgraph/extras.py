"""Says which extra to install when an optional package is missing."""

import contextlib
from collections.abc import Iterator

_EXTRA_OF_PACKAGE = {
    "h5py": "train",
    "hydra": "train",
    "lightning": "train",
    "omegaconf": "train",
    "pycocotools": "train",
    "av": "vision",
    "huggingface_hub": "vision",
    "timm": "vision",
}


class MissingExtra(ModuleNotFoundError):
    """An optional package is not installed."""


@contextlib.contextmanager
def naming_extras() -> Iterator[None]:
    """Turns a failed import of an optional package in the block into ``MissingExtra``."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in _EXTRA_OF_PACKAGE:
            raise
        install = f'pip install ".[{_EXTRA_OF_PACKAGE[package]}]"'
        message = f"this needs {package}; in meshgraph's folder, run {install}"
        raise MissingExtra(message, name=package) from None
