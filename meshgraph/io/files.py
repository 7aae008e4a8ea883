"""What every reader does first, and how its errors name the file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

MAX_BYTES = 2 << 30
"""The largest file.

An OBJ of ten million vertices, or a BVH of a million frames, has under 1 GB.
"""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuses an empty or huge file, and puts its name into errors about its content."""
    size = path.stat().st_size
    try:
        if not size:
            raise ValueError("it is empty")
        if size > MAX_BYTES:
            raise ValueError(f"it has {size:,} bytes, over the limit of {MAX_BYTES:,}")
        yield
    except (ValueError, IndexError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
