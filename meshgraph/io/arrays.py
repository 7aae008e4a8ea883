"""Writes ``.npz`` files."""

import os
from typing import Any

import numpy as np

from meshgraph.io.atomic import atomic_path


def write_arrays(path: str | os.PathLike[str], **arrays: Any) -> None:
    """Writes atomically. Unlike ``np.savez``, it adds no suffix to the name."""
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)
