"""Videos, a frame at a time."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from meshgraph.extras import naming_extras
from meshgraph.io.atomic import atomic_path
from meshgraph.io.detections import MAX_FRAMES

SUFFIXES = (
    ".mp4",
    ".mov",
    ".m4v",
    ".3gp",
    ".mkv",
    ".webm",
    ".avi",
    ".mpg",
    ".mpeg",
    ".mts",
    ".ts",
    ".flv",
    ".wmv",
    ".ogv",
)
MAX_PIXELS = 8192 * 8192
"""In a frame: twice those of 8K."""

# Without a list, a playlist that is named like a video would be followed to other files and hosts.
_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg",
    "protocol_whitelist": "file",
    "max_pixels": str(MAX_PIXELS),
}


class Video:
    """A video file, upright and with square pixels, as a player shows it.

    Attributes:
        fps: Its mean frame rate.
        length: The number of frames that it claims, or ``None``.
        size: Width and height.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with self._opened() as (container, stream):
            width, height = stream.codec_context.width, stream.codec_context.height
            if width * height > MAX_PIXELS or stream.frames > MAX_FRAMES:
                raise ValueError(
                    f"it is over the limit of {MAX_FRAMES:,} frames of {MAX_PIXELS:,} pixels"
                )
            if (first := next(container.decode(stream), None)) is None:
                raise ValueError("it has no frames")
            self.fps = float(stream.average_rate or stream.guessed_rate or 30)
            self.length, self._turns = stream.frames or None, round(first.rotation / 90) % 4
            self._stored = (
                max(round(first.width * (stream.sample_aspect_ratio or 1)), 1),
                first.height,
            )
        self.size = self._stored[:: -1 if self._turns % 2 else 1]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        with naming_extras():
            import av

        self.path.stat()
        try:
            with av.open(str(self.path.resolve()), options=_OPTIONS) as container:
                if not container.streams.video or container.streams.video[0].codec_context is None:
                    raise ValueError("it has no video that can be decoded")
                yield container, container.streams.video[0]
        except av.FFmpegError as error:
            raise ValueError(
                f"cannot read {self.path}: it is not a video, or is damaged ({error.strerror})"
            ) from error
        except ValueError as error:
            raise ValueError(f"cannot read {self.path}: {error}") from error

    def frames(self, longest: int | None = None) -> Iterator[Image.Image]:
        """Each frame in RGB. Where the file is damaged, it ends with a warning.

        Args:
            longest: Larger frames are shrunk to this long side.
        """
        import av

        shrink = min((longest or max(self.size)) / max(self.size), 1)
        width, height = (max(round(side * shrink), 1) for side in self._stored)
        scaler, count = av.video.reformatter.VideoReformatter(), 0
        with self._opened() as (container, stream):
            try:
                for count, frame in enumerate(container.decode(stream), 1):
                    if count > MAX_FRAMES:
                        raise ValueError(f"it is over the limit of {MAX_FRAMES:,} frames")
                    rgb = scaler.reformat(frame, width, height, "rgb24", interpolation="AREA")
                    yield Image.fromarray(rgb.to_ndarray()).rotate(90 * self._turns, expand=True)
            except av.FFmpegError:
                warnings.warn(f"{self.path} is damaged after frame {count:,}", stacklevel=2)


def write_video(path: str | os.PathLike[str], frames: Iterable[Image.Image], fps: float) -> None:
    """Writes pictures of one size as H.264, atomically and as they come."""
    with naming_extras():
        import av

    first = next(frames := iter(frames))
    with atomic_path(path) as scratch, av.open(str(scratch), "w") as container:
        stream = container.add_stream(
            "libx264", Fraction(fps).limit_denominator(1001), {"preset": "veryfast"}
        )
        codec = stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in first.size)
        codec.pix_fmt = "yuv420p"
        for picture in itertools.chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")))
        container.mux(stream.encode())
