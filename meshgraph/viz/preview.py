"""A clip's 2D keypoints beside its 3D motion, as a sheet of frames or a film."""

import os
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from meshgraph.graphs import Skeleton
from meshgraph.io.atomic import atomic_path

SUFFIXES = (".png", ".gif", ".mp4")
_SIDE, _SHEET, _MOST_GIF_FRAMES = 360, (3, 2), 500
_COLOURS = {"left": "#1f77b4", "right": "#d62728"}
_VIEW = Rotation.from_euler("yx", [-40, 15], degrees=True).as_matrix()


class _Painter:
    def __init__(self, track: np.ndarray, layout: Skeleton, world: np.ndarray) -> None:
        self.track, self.layout, self.world, self.joints = (
            track,
            layout,
            world,
            Skeleton.named("h36m17"),
        )
        seen = track[track[..., 2] > 0, :2]
        low, high = seen.min(0), seen.max(0)
        self.centre, self.zoom = (low + high) / 2, 0.88 * _SIDE / max((high - low).max(), 1e-9)

    @staticmethod
    def _figure(
        draw: ImageDraw.ImageDraw,
        skeleton: Skeleton,
        points: np.ndarray,
        seen: np.ndarray,
        order: np.ndarray,
    ) -> None:
        for joint in (joint for joint in order if seen[joint]):
            parent, colour = (
                skeleton.parents[joint],
                _COLOURS.get(skeleton.names[joint].partition("_")[0], "#333333"),
            )
            if parent >= 0 and seen[parent]:
                draw.line([*points[parent], *points[joint]], colour, 3)
            draw.ellipse([*(points[joint] - 2.5), *(points[joint] + 2.5)], colour)

    def _flat(self, draw: ImageDraw.ImageDraw, frame: int) -> None:
        pose = self.track[frame]
        points = (pose[:, :2] - self.centre) * self.zoom + _SIDE / 2
        self._figure(draw, self.layout, points, pose[:, 2] > 0, np.arange(len(pose)))
        draw.text(
            (8, 6),
            f"2D, frame {frame}" + ("" if pose[:, 2].any() else ": not seen"),
            "#555555",
            font_size=14,
        )

    def _solid(self, draw: ImageDraw.ImageDraw, frame: int) -> None:
        pose = self.world[frame]
        focus = np.array([pose[0, 0], max(0.9, pose[0, 1] - 0.5), pose[0, 2]])

        def project(points: np.ndarray) -> np.ndarray:
            return ((points - focus) @ _VIEW.T)[..., :2] * [1, -1] * _SIDE / 2.7 + _SIDE / 2

        for axis, other in ((0, 2), (2, 0)):  # floor lines half a metre apart, which slide past
            for place in np.arange(np.ceil(2 * focus[axis] - 2), 2 * focus[axis] + 2) / 2:
                ends = np.zeros((2, 3))
                ends[:, axis], ends[:, other] = place, focus[other] + np.array([-1, 1])
                draw.line(project(ends).ravel().tolist(), "#cccccc")
        self._figure(
            draw, self.joints, project(pose), np.ones(len(pose), bool), (pose @ _VIEW[2]).argsort()
        )
        draw.text((8, 6), "3D, from 40 degrees aside", "#555555", font_size=14)

    def __call__(self, frame: int) -> Image.Image:
        picture = Image.new("RGB", (2 * _SIDE, _SIDE))
        for place, (paint, ground) in enumerate(((self._flat, "#f2f2f2"), (self._solid, "white"))):
            panel = Image.new("RGB", (_SIDE, _SIDE), ground)
            paint(ImageDraw.Draw(panel), frame)
            picture.paste(panel, (place * _SIDE, 0))
        return picture


def _write_sheet(path: Path, paint: Callable[[int], Image.Image], frames: int) -> None:
    chosen = np.unique(np.linspace(0, frames - 1, _SHEET[0] * _SHEET[1]).round().astype(int))
    columns = min(_SHEET[1], len(chosen))
    sheet = Image.new("RGB", (2 * _SIDE * columns, _SIDE * -(-len(chosen) // columns)), "white")
    for place, frame in enumerate(chosen):
        sheet.paste(paint(frame), (place % columns * 2 * _SIDE, place // columns * _SIDE))
    sheet.save(path)


def _write_gif(path: Path, paint: Callable[[int], Image.Image], frames: int, fps: float) -> None:
    step = max(round(fps / 25), -(-frames // _MOST_GIF_FRAMES), 1)
    palette = paint(0).quantize(32)
    first, *rest = (
        paint(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in range(0, frames, step)
    )
    first.save(
        path,
        save_all=True,
        append_images=rest,
        duration=min(max(20, round(1000 * step / fps)), 1000),
        loop=0,
    )


def _write_film(path: Path, paint: Callable[[int], Image.Image], frames: int, fps: float) -> None:
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", Fraction(fps).limit_denominator(1001), {"preset": "veryfast"}
        )
        stream.width, stream.height, stream.pix_fmt = 2 * _SIDE, _SIDE, "yuv420p"
        for frame in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_image(paint(frame))))
        container.mux(stream.encode())


def save_preview(
    path: str | os.PathLike[str], track: np.ndarray, layout: Skeleton, world: np.ndarray, fps: float
) -> None:
    """Writes six frames as a ``.png``, up to 500 as a ``.gif``, or all as an ``.mp4``. Left is
    blue.

    Args:
        track: Keypoints ``[T, J, 3]`` in ``layout``.
        world: Joints ``[T, 17, 3]``, Y up.
    """
    suffix, paint = Path(path).suffix.lower(), _Painter(track, layout, world)
    if suffix not in SUFFIXES:
        raise ValueError(f"a preview's name must end in one of {', '.join(SUFFIXES)}, got {path}")
    with atomic_path(path) as scratch:
        if suffix == ".png":
            _write_sheet(scratch, paint, len(track))
        else:
            (_write_gif if suffix == ".gif" else _write_film)(scratch, paint, len(track), fps)
