"""What the commands that read pictures and videos share."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from meshgraph.io import images, video

RENDERED = "_rendered"
"""Ends the name of a picture that a command drew."""
FRAME_SIDE = 1280
"""Videos are worked on and drawn at this long side, unless the model is to see more."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES


def list_media(source: Path, output: Path) -> dict[Path, str]:
    """The file, or a folder's pictures and videos, each with the name for its outputs."""
    if output.exists() and not output.is_dir():
        raise ValueError(f"cannot write into {output}: it is a file, and a folder is needed")
    if not source.is_dir():
        source.stat()
        return {source: source.stem}
    own = output.is_dir() and output.samefile(source)  # an earlier run's pictures are not inputs
    paths = sorted(
        path
        for path in source.iterdir()
        if path.suffix.lower() in (*images.SUFFIXES, *video.SUFFIXES)
        and not (
            path.name.startswith(".") or path.is_dir() or (own and path.stem.endswith(RENDERED))
        )
    )
    if not paths:
        raise ValueError(f"there are no pictures or videos in {source}")
    stems = Counter(path.stem.lower() for path in paths)
    return {path: path.stem if stems[path.stem.lower()] == 1 else path.name for path in paths}


def for_each(media: dict[Path, str], work: Callable[[Path, str], int]) -> int:
    """The sum of ``work`` on each file. One that fails is reported, and stops no other."""
    total, failures = 0, 0
    for path, name in tqdm(
        media.items(), unit=" files", leave=False, disable=len(media) == 1 or None
    ):
        try:
            total += work(path, name)
        except (ValueError, OSError) as error:
            if len(media) == 1:
                raise
            tqdm.write(f"error: {error}", sys.stderr)
            failures += 1
    if failures:
        raise ValueError(
            f"{failures:,} of {len(media):,} files failed; the others' results are written"
        )
    return total


def watch(clip: video.Video, longest: int | None, doing: str) -> Iterator[tuple[int, Image.Image]]:
    """Each frame with its number, under a progress bar."""
    return enumerate(
        tqdm(clip.frames(longest), doing, clip.length, leave=False, unit=" frames", disable=None)
    )
