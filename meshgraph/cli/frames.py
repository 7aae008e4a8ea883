"""A video's frames under a progress bar, at the size that a command needs."""

from collections.abc import Iterable

from PIL import Image
from tqdm import tqdm

from meshgraph.io import Video
from meshgraph.pipelines.detection import Detector

FRAME_SIDE = 1280
"""Frames are shrunk to this long side in pixels, unless the detector needs them larger."""


def frames_with_progress(
    clip: Video, activity: str, longest: int | None = None
) -> Iterable[Image.Image]:
    """``clip.frames(longest)``. The bar is titled ``activity``, and only shows in a terminal."""
    frames = clip.frames(longest)
    return tqdm(frames, desc=activity, total=clip.length, unit=" frames", leave=False, disable=None)


def frames_to_detect(clip: Video, detect: Detector) -> Iterable[Image.Image]:
    """The frames, shrunk to a long side of no less than twice ``detect.size``."""
    longest = max(FRAME_SIDE, 2 * detect.size)
    return frames_with_progress(clip, "detecting", longest)
