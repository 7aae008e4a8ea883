"""Lists the pictures and videos that a command is given, and works through them."""

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from meshgraph.io import images, video

RENDERED = "_rendered"
"""The ending of the file stem of each overlay that a command writes."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES


def list_media(source: Path, output: Path) -> dict[Path, str]:
    """The file, or a folder's pictures and videos, each with the name for its outputs.

    Args:
        output: The folder that the outputs will go to.
    """
    if output.exists() and not output.is_dir():
        raise ValueError(f"cannot write into {output}: it is a file, and a folder is needed")
    if not source.is_dir():
        source.stat()  # raises if the file is missing
        return {source: source.stem}

    paths = sorted(path for path in source.iterdir() if _is_media(path))
    if output.is_dir() and output.samefile(source):  # an earlier run's outputs are not inputs
        paths = [path for path in paths if not path.stem.endswith(RENDERED)]
    if not paths:
        raise ValueError(f"there are no pictures or videos in {source}")

    # Files such as a.jpg and a.png keep their suffixes, so that their outputs stay apart.
    stem_counts = Counter(path.stem.lower() for path in paths)
    return {path: path.name if stem_counts[path.stem.lower()] > 1 else path.stem for path in paths}


def _is_media(path: Path) -> bool:
    is_picture = path.suffix.lower() in images.SUFFIXES
    is_hidden = path.name.startswith(".")
    return (is_picture or is_video(path)) and not is_hidden and not path.is_dir()


def process_media(media: dict[Path, str], process: Callable[[Path, str], int]) -> int:
    """Calls ``process(path, name)`` for each file, and adds up the counts that it returns.

    A file that fails is reported, and the remaining files are still processed.
    """
    if len(media) == 1:
        [(path, name)] = media.items()
        return process(path, name)

    total = 0
    failures = 0
    for path, name in tqdm(media.items(), unit=" files", leave=False, disable=None):
        try:
            total += process(path, name)
        except (ValueError, OSError) as error:
            tqdm.write(f"error: {error}", sys.stderr)
            failures += 1

    if failures:
        raise ValueError(
            f"{failures:,} of {len(media):,} files failed; the others' results are written"
        )
    return total
