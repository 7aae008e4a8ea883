"""A clip's 2D keypoints beside its 3D motion, as a sheet of frames or a film."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from meshgraph.graphs import Skeleton
from meshgraph.io.atomic import atomic_path
from meshgraph.io.video import write_video
from meshgraph.viz.figures import draw_figure, side_by_side, solid_panel

SUFFIXES = (".png", ".gif", ".mp4")
_SIDE, _SHEET, _MOST_GIF_FRAMES = 360, (3, 2), 500


def _painter(
    track: np.ndarray, layout: Skeleton, world: np.ndarray
) -> Callable[[int], Image.Image]:
    seen = track[track[..., 2] > 0, :2]
    low, high = seen.min(0), seen.max(0)
    centre, zoom = (low + high) / 2, 0.88 * _SIDE / max((high - low).max(), 1e-9)

    def paint(frame: int) -> Image.Image:
        flat, pose = Image.new("RGB", (_SIDE, _SIDE), "#f2f2f2"), track[frame]
        draw, points = ImageDraw.Draw(flat), (pose[:, :2] - centre) * zoom + _SIDE / 2
        draw_figure(draw, layout, points, np.flatnonzero(pose[:, 2] > 0))
        title = f"2D, frame {frame}" + ("" if pose[:, 2].any() else ": not seen")
        draw.text((8, 6), title, "#555555", font_size=14)
        return side_by_side(flat, solid_panel(world[frame], _SIDE, "3D, from 40 degrees aside"))

    return paint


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


def save_preview(
    path: str | os.PathLike[str], track: np.ndarray, layout: Skeleton, world: np.ndarray, fps: float
) -> None:
    """Writes six frames as a ``.png``, up to 500 as a ``.gif``, or all as an ``.mp4``. Left is
    blue.

    Args:
        track: Keypoints ``[T, J, 3]`` in ``layout``.
        world: Joints ``[T, 17, 3]``, Y up.
    """
    suffix, paint = Path(path).suffix.lower(), _painter(track, layout, world)
    if suffix not in SUFFIXES:
        raise ValueError(f"a preview's name must end in one of {', '.join(SUFFIXES)}, got {path}")
    if suffix == ".mp4":
        write_video(path, map(paint, range(len(track))), fps)
        return
    with atomic_path(path) as scratch:
        if suffix == ".png":
            _write_sheet(scratch, paint, len(track))
        else:
            _write_gif(scratch, paint, len(track), fps)
