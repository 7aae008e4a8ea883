"""Videos, a frame at a time."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from meshgraph.extras import naming_extras
from meshgraph.io.atomic import atomic_path
from meshgraph.io.files import MAX_FRAMES, naming_errors

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video.stream import VideoStream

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
"""The most pixels in one frame: twice as many as 8K has."""

_FALLBACK_FPS = 30
_LARGEST_RATE_DENOMINATOR = 1001  # as in NTSC's 30000/1001 frames a second

# Without these lists, a playlist named like a video would be followed to other files and hosts.
_FFMPEG_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg",
    "protocol_whitelist": "file",
    "max_pixels": str(MAX_PIXELS),
}


class Video:
    """A video file, upright and with square pixels, as a player shows it.

    Attributes:
        fps: Its mean frame rate.
        length: The number of frames according to its header, or ``None``.
        size: Width and height.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with self._open() as (container, stream):
            num_pixels = stream.codec_context.width * stream.codec_context.height
            if num_pixels > MAX_PIXELS or stream.frames > MAX_FRAMES:
                raise ValueError(
                    f"it is over the limit of {MAX_FRAMES:,} frames of {MAX_PIXELS:,} pixels"
                )
            first = next(container.decode(stream), None)
            if first is None:
                raise ValueError("it has no frames")

            self.fps = float(stream.average_rate or stream.guessed_rate or _FALLBACK_FPS)
            self.length = stream.frames or None
            pixel_aspect = stream.sample_aspect_ratio or 1
            width = max(round(first.width * pixel_aspect), 1)
            height = first.height
            self._quarter_turns = round(first.rotation / 90) % 4

        self._unrotated_size = (width, height)
        self.size = (height, width) if self._quarter_turns % 2 else (width, height)

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple["InputContainer", "VideoStream"]]:
        """The file and its first video stream. Errors in the block get the file's name."""
        with naming_extras():
            import av

        self.path.stat()  # a missing file raises FileNotFoundError here, not FFmpeg's error below
        with naming_errors(self.path):
            try:
                with av.open(str(self.path.resolve()), options=_FFMPEG_OPTIONS) as container:
                    streams = container.streams.video
                    if not streams or streams[0].codec_context is None:
                        raise ValueError("it has no video that can be decoded")
                    yield container, streams[0]
            except av.FFmpegError as error:
                raise ValueError(f"it is not a video, or is damaged ({error.strerror})") from error

    def frames(self, longest: int | None = None) -> Iterator[Image.Image]:
        """Each frame in RGB. Where the file is damaged, it ends with a warning.

        Args:
            longest: Larger frames are shrunk to this long side.
        """
        import av

        long_side = max(self.size)
        scale = min(longest / long_side, 1) if longest else 1
        width, height = (max(round(side * scale), 1) for side in self._unrotated_size)
        scaler = av.video.reformatter.VideoReformatter()

        count = 0
        with self._open() as (container, stream):
            try:
                for count, frame in enumerate(container.decode(stream), 1):
                    if count > MAX_FRAMES:
                        raise ValueError(f"it is over the limit of {MAX_FRAMES:,} frames")
                    rgb = scaler.reformat(frame, width, height, "rgb24", interpolation="AREA")
                    picture = Image.fromarray(rgb.to_ndarray())
                    yield picture.rotate(90 * self._quarter_turns, expand=True)
            except av.FFmpegError:
                warnings.warn(f"{self.path} is damaged after frame {count:,}", stacklevel=2)


def write_video(path: str | os.PathLike[str], frames: Iterable[Image.Image], fps: float) -> None:
    """Writes pictures of one size as H.264, atomically and as they come."""
    with naming_extras():
        import av

    pictures = iter(frames)
    first = next(pictures)
    with atomic_path(path) as scratch, av.open(str(scratch), "w") as container:
        rate = Fraction(fps).limit_denominator(_LARGEST_RATE_DENOMINATOR)
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast"})
        codec = stream.codec_context
        codec.pix_fmt = "yuv420p"  # chroma subsampling, so the width and height must be even
        codec.width = first.width + first.width % 2
        codec.height = first.height + first.height % 2

        for picture in itertools.chain([first], pictures):
            frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())  # flushes the encoder's buffered frames
