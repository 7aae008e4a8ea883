"""Writes files whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which replaces ``path`` if the block succeeds."""
    final = Path(path).resolve()  # a link stays, and the file that it points to is replaced
    final.parent.mkdir(parents=True, exist_ok=True)
    hidden_name = f".{secrets.token_hex(8)}{Path(path).suffix}"
    scratch = final.with_name(hidden_name)
    try:
        yield scratch
        if final.is_file():
            shutil.copymode(final, scratch)
        scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)
