"""What the readers share: limits on size, and errors that name the file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

MAX_BYTES = 2 << 30
"""The size of the largest file that is read.

An OBJ of ten million vertices, or a BVH of a million frames, has under 1 GB.
"""

MAX_FRAMES = 2_000_000
"""The longest video or clip of keypoints: eighteen hours at 30 frames a second."""


@contextlib.contextmanager
def naming_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Puts ``path`` into the message of a ``ValueError`` from the block."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuses an empty or huge file, and puts its name into errors about its content."""
    size = path.stat().st_size
    with naming_errors(path):
        if not size:
            raise ValueError("it is empty")
        if size > MAX_BYTES:
            raise ValueError(f"it has {size:,} bytes, over the limit of {MAX_BYTES:,}")
        try:
            yield
        except IndexError as error:  # the file refers to something that it does not hold
            raise ValueError(error) from error
