"""A clip's 2D keypoints beside its 3D motion, as a contact sheet or a video."""

import math
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from meshgraph.graphs import Skeleton
from meshgraph.io.atomic import atomic_path
from meshgraph.io.video import write_video
from meshgraph.viz.figures import draw_figure, draw_title, pose_3d_panel, side_by_side

SUFFIXES = (".png", ".gif", ".mp4")

_PANEL_SIDE = 360
_PANEL_FILL = 0.88  # the fraction of the 2D panel that the whole track spans
_PANEL_GREY = "#f2f2f2"

_SHEET_FRAMES = 6
_SHEET_COLUMNS = 2

_GIF_FPS = 25  # faster clips skip frames
_GIF_COLOURS = 32
_MAX_GIF_FRAMES = 500
_MIN_GIF_FRAME_MS = 20  # browsers slow down anything shorter
_MAX_GIF_FRAME_MS = 1000


class _Painter:
    """Draws any frame of a clip. The 2D panel holds still, and shows the whole track."""

    def __init__(self, track: np.ndarray, layout: Skeleton, world: np.ndarray) -> None:
        self.track = track
        self.layout = layout
        self.world = world
        self.num_frames = len(track)

        xy, confidence = track[..., :2], track[..., 2]
        visible_points = xy[confidence > 0]
        low = visible_points.min(axis=0)
        high = visible_points.max(axis=0)
        self.centre = (low + high) / 2
        self.zoom = _PANEL_FILL * _PANEL_SIDE / max((high - low).max(), 1e-9)

    def paint(self, frame: int) -> Image.Image:
        panel_3d = pose_3d_panel(self.world[frame], _PANEL_SIDE, "3D, from 40 degrees aside")
        return side_by_side(self._panel_2d(frame), panel_3d)

    def _panel_2d(self, frame: int) -> Image.Image:
        panel = Image.new("RGB", (_PANEL_SIDE, _PANEL_SIDE), _PANEL_GREY)
        draw = ImageDraw.Draw(panel)

        points = (self.track[frame, :, :2] - self.centre) * self.zoom + _PANEL_SIDE / 2
        confidence = self.track[frame, :, 2]
        draw_figure(draw, self.layout, points, np.flatnonzero(confidence > 0))

        title = f"2D, frame {frame}"
        draw_title(draw, title if confidence.any() else f"{title}: not seen")
        return panel


def save_preview(
    path: str | os.PathLike[str], track: np.ndarray, layout: Skeleton, world: np.ndarray, fps: float
) -> None:
    """Writes six frames as a ``.png``, up to 500 as a ``.gif``, or all as an ``.mp4``.

    The person's left is blue.

    Args:
        track: Keypoints ``[T, J, 3]`` in ``layout``.
        world: Joints ``[T, 17, 3]``, Y up.
    """
    painter = _Painter(track, layout, world)
    match Path(path).suffix.lower():
        case ".png":
            _write_sheet(path, painter)
        case ".gif":
            _write_gif(path, painter, fps)
        case ".mp4":
            write_video(path, map(painter.paint, range(painter.num_frames)), fps)
        case _:
            suffixes = ", ".join(SUFFIXES)
            raise ValueError(f"a preview's name must end in one of {suffixes}, got {path}")


def _write_sheet(path: str | os.PathLike[str], painter: _Painter) -> None:
    evenly_spaced = np.linspace(0, painter.num_frames - 1, _SHEET_FRAMES)
    frames = np.unique(evenly_spaced.round().astype(int))
    pictures = [painter.paint(frame) for frame in frames]

    width, height = pictures[0].size
    num_columns = min(_SHEET_COLUMNS, len(pictures))
    num_rows = math.ceil(len(pictures) / num_columns)
    sheet = Image.new("RGB", (num_columns * width, num_rows * height), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, num_columns)
        sheet.paste(picture, (column * width, row * height))

    with atomic_path(path) as scratch:
        sheet.save(scratch)


def _write_gif(path: str | os.PathLike[str], painter: _Painter, fps: float) -> None:
    step_for_rate = round(fps / _GIF_FPS)
    step_for_length = math.ceil(painter.num_frames / _MAX_GIF_FRAMES)
    step = max(step_for_rate, step_for_length, 1)
    frame_ms = round(1000 * step / fps)
    frame_ms = min(max(frame_ms, _MIN_GIF_FRAME_MS), _MAX_GIF_FRAME_MS)

    palette = painter.paint(0).quantize(_GIF_COLOURS)
    first, *others = (
        painter.paint(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in range(0, painter.num_frames, step)
    )
    with atomic_path(path) as scratch:
        first.save(scratch, save_all=True, append_images=others, duration=frame_ms, loop=0)
