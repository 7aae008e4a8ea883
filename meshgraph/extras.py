"""Says which extra to install when an optional package is missing."""

import contextlib
from collections.abc import Iterator

_EXTRAS = {
    **dict.fromkeys(("hydra", "lightning", "omegaconf", "h5py", "pycocotools"), "train"),
    **dict.fromkeys(("av", "timm", "huggingface_hub"), "vision"),
}


class MissingExtra(ModuleNotFoundError):
    """An optional package is not installed."""


@contextlib.contextmanager
def naming_extras() -> Iterator[None]:
    """Around imports of optional packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EXTRAS:
            raise
        install = f'pip install ".[{_EXTRAS[package]}]"'
        raise MissingExtra(
            f"this needs {package}; in meshgraph's folder, run {install}", name=package
        ) from None
