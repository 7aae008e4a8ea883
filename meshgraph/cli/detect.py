"""``meshgraph detect``: from pictures and videos to keypoint files and overlays."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from meshgraph.cli.media import FRAME_SIDE, RENDERED, for_each, is_video, list_media, watch
from meshgraph.io import images
from meshgraph.io.openpose import write_openpose
from meshgraph.io.video import Video, write_video
from meshgraph.keypoints.tracking import track_people
from meshgraph.pipelines.detection import Detect, detector
from meshgraph.viz.figures import draw_people

_MEMORY = 2.0  # seconds for which a person who is out of sight is waited for


def _detect_frames(clip: Video, find: Detect) -> Iterator[tuple[int, Image.Image, np.ndarray]]:
    """Each frame's number, its picture, which may be shrunk, and the people in that picture."""
    for number, picture in watch(clip, max(FRAME_SIDE, 2 * find.keywords["size"]), "detecting"):
        yield number, picture, find(picture)


def rescaled(people: np.ndarray, old: tuple[int, ...], new: tuple[int, ...]) -> np.ndarray:
    """Keypoints for the same picture at another size."""
    return people * np.array([new[0] / old[0], new[1] / old[1], 1], people.dtype)


def track_video(clip: Video, find: Detect) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """All poses ``[D, 17, 3]``, each one's frame and person, and the number of frames."""
    found = [
        rescaled(people, shown.size, clip.size) for _, shown, people in _detect_frames(clip, find)
    ]
    poses, frames = np.concatenate(found), np.repeat(np.arange(len(found)), [*map(len, found)])
    people = (
        track_people(poses.astype(float), frames, round(_MEMORY * clip.fps))
        if len(poses)
        else frames
    )
    return poses, frames, people, len(found)


def _video(path: Path, prefix: str, find: Detect) -> int:
    clip, counts = Video(path), []

    def overlays() -> Iterator[Image.Image]:
        for number, picture, people in _detect_frames(clip, find):
            write_openpose(
                f"{prefix}_{number:012}_keypoints.json", rescaled(people, picture.size, clip.size)
            )
            counts.append(len(people))
            yield draw_people(picture, people)

    write_video(f"{prefix}{RENDERED}.mp4", overlays(), clip.fps)
    return sum(counts)


def _picture(
    path: Path, find: Detect, keypoints: str | Path | None, overlay: str | Path | None
) -> int:
    people = find(picture := images.read_image(path))
    if keypoints:
        write_openpose(keypoints, people)
    if overlay:
        images.write_image(overlay, draw_people(picture, people))
    return len(people)


def detect_files(source: Path, output: Path, **options: Any) -> str:
    """Writes into the folder ``output``, and returns a summary for the user.

    For one picture, ``output`` may also name just the JSON file or the overlay.

    Args:
        **options: For :func:`meshgraph.detect`.
    """
    suffix = "" if output.is_dir() else output.suffix.lower()
    if suffix in (".json", ".mp4", *images.SUFFIXES):
        if source.is_dir() or is_video(source) or suffix == ".mp4":
            raise ValueError(
                f"cannot write {output}: there is a file for each frame or picture, "
                "so name a folder"
            )
        if output.exists() and output.samefile(source):
            raise ValueError(f"cannot write {output}: it is the input")
        source.stat()
        count = _picture(
            source, detector(**options), *((output, None) if suffix == ".json" else (None, output))
        )
    else:
        media, find = list_media(source, output), detector(**options)

        def work(path: Path, name: str) -> int:
            if is_video(path):
                return _video(path, str(output / name), find)
            return _picture(
                path, find, output / f"{name}_keypoints.json", output / f"{name}{RENDERED}.jpg"
            )

        count = for_each(media, work)
    return f"Wrote {count:,} {'pose' if count == 1 else 'poses'} to {output}"
