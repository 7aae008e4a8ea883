"""``meshgraph recover``: from pictures and videos to mesh files and overlays."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from meshgraph.cli.detect import track_video
from meshgraph.cli.media import FRAME_SIDE, RENDERED, for_each, is_video, list_media, watch
from meshgraph.io import images, write_mesh
from meshgraph.io.arrays import write_arrays
from meshgraph.io.video import Video, write_video
from meshgraph.pipelines.detection import detector
from meshgraph.pipelines.recovery import Person, boxes_around, load_recoverer, recover
from meshgraph.viz.overlay import draw_meshes

_UPRIGHT = np.array([1, -1, -1], np.float32)


def _write(prefix: str, person: Person, joint_names: Sequence[str], mesh_format: str) -> None:
    arrays = person._asdict()
    scale, centre = arrays.pop("camera")
    arrays |= {
        "faces": person.faces.astype(np.int32),
        "camera_scale": scale,
        "camera_centre": centre,
    }
    write_arrays(f"{prefix}.npz", **arrays, joint_names=joint_names)
    if mesh_format != "none":
        write_mesh(
            f"{prefix}.{mesh_format}",
            torch.from_numpy(person.vertices * _UPRIGHT),
            torch.from_numpy(person.faces),
        )


def _overlay(picture: Image.Image, people: list[Person], *args: Any) -> Image.Image:
    shown = picture.copy()
    shown.thumbnail((FRAME_SIDE, FRAME_SIDE))
    return draw_meshes(shown, people, shown.width / picture.width, *args)


def _video(
    path: Path, prefix: str, boxes: Any, find: Any, solve: Callable[..., list[Person]], write: Any
) -> int:
    clip, counts = Video(path), []
    if boxes is None:
        poses, frames, numbers, _ = track_video(clip, find())
        outlines = boxes_around(poses, clip.size)
    panels = min(len(boxes) if boxes else np.bincount(frames).max(initial=0), 2)

    def overlays() -> Iterator[Image.Image]:
        for frame, picture in watch(clip, None, "recovering"):
            if boxes is None:
                now = np.arange(*frames.searchsorted([frame, frame + 1]))
                now = now[numbers[now].argsort()]
            chosen, whose = (boxes, range(len(boxes))) if boxes else (outlines[now], numbers[now])
            people = solve(picture, chosen)
            for number, person in zip(whose, people, strict=True):
                write(f"{prefix}_{frame:012}_person{number}", person)
            counts.append(len(people))
            yield _overlay(picture, people, whose, panels)

    write_video(f"{prefix}{RENDERED}.mp4", overlays(), clip.fps)
    return sum(counts)


def recover_files(
    source: Path,
    output: Path,
    boxes: list[list[float]] | None = None,
    mesh_format: str = "obj",
    checkpoint: Path | None = None,
    trunk: Path | None = None,
    **options: Any,
) -> str:
    """Writes into the folder ``output``, and returns a summary for the user.

    Args:
        boxes: For every picture and frame, in place of detection.
        **options: For :func:`meshgraph.detect`.
    """
    if not output.is_dir() and output.suffix.lower() in (
        ".obj",
        ".ply",
        ".glb",
        ".npz",
        ".mp4",
        *images.SUFFIXES,
    ):
        raise ValueError(
            f"cannot write {output}: there are files for each person, so name a folder"
        )
    media, model = list_media(source, output), load_recoverer(checkpoint, trunk)
    find = functools.cache(functools.partial(detector, trunk=trunk, **options))
    solve = functools.partial(recover, model=model)
    write = functools.partial(_write, joint_names=model.skeleton.names, mesh_format=mesh_format)
    if boxes is None:
        find()  # a wrong option fails once, not for each file

    def work(path: Path, name: str) -> int:
        if is_video(path):
            return _video(path, str(output / name), boxes, find, solve, write)
        picture = images.read_image(path)
        people = solve(picture, boxes or boxes_around(find()(picture), picture.size))
        for number, person in enumerate(people):
            write(f"{output / name}_person{number}", person)
        images.write_image(output / f"{name}{RENDERED}.jpg", _overlay(picture, people))
        return len(people)

    count = for_each(media, work)
    return f"Wrote {count:,} {'mesh' if count == 1 else 'meshes'} to {output}"
