"""``meshgraph capture``: from a video to an animation of each person in it."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from meshgraph.cli.detect import rescaled, track_video
from meshgraph.cli.media import watch
from meshgraph.io import write_bvh
from meshgraph.io.video import Video, write_video
from meshgraph.pipelines.detection import Detect, detector
from meshgraph.pipelines.lifting import FEWEST_LIMB_JOINTS, load_lifter
from meshgraph.pipelines.motion import check_settings, lift_track
from meshgraph.pipelines.rotation_fitting import fit_animation
from meshgraph.viz.figures import draw_people, side_by_side, solid_panel

_SHORTEST = 1.0  # seconds for which a person must be seen
_PREVIEW_SIDE, _PANELS = 720, 2


class Take(NamedTuple):
    """One person, from the first frame that shows them to the last."""

    number: int
    start: int
    keypoints: np.ndarray
    world: np.ndarray

    @property
    def end(self) -> int:
        return self.start + len(self.keypoints)


def _tracks(clip: Video, find: Detect) -> Iterator[tuple[int, np.ndarray]]:
    """Each person's first frame and keypoints ``[T, 17, 3]``, the most prominent first."""
    poses, frames, people, length = track_video(clip, find)
    liftable = (poses[:, load_lifter().limbs, 2] > 0).sum(1) >= FEWEST_LIMB_JOINTS
    for own in np.split(np.argsort(people, kind="stable"), np.bincount(people).cumsum()[:-1]):
        if liftable[own].sum() >= min(_SHORTEST * clip.fps, length / 2):
            track = np.zeros((np.ptp(frames[own]) + 1, *poses.shape[1:]), poses.dtype)
            track[frames[own] - frames[own[0]]] = poses[own]
            yield int(frames[own[0]]), track


def _preview(clip: Video, takes: list[Take]) -> Iterator[Image.Image]:
    waiting, shown = deque(sorted(takes, key=lambda take: take.start)), []
    for frame, picture in watch(clip, _PREVIEW_SIDE, "drawing"):
        while waiting and waiting[0].start <= frame:
            shown.append(waiting.popleft())
        shown = sorted((take for take in shown if frame < take.end), key=lambda take: take.number)
        seen = [take for take in shown if take.keypoints[frame - take.start].any()]
        people = np.array([take.keypoints[frame - take.start] for take in seen]).reshape(-1, 17, 3)
        overlay = draw_people(
            picture, rescaled(people, clip.size, picture.size), (str(t.number) for t in seen)
        )
        side = min(max(picture.height, 240), 400)
        panels = [
            solid_panel(t.world[frame - t.start], side, f"Person {t.number}")
            for t in shown[:_PANELS]
        ]
        panels += [solid_panel(None, side, "")] * (min(len(takes), _PANELS) - len(panels))
        yield side_by_side(overlay, *panels)


def capture(
    source: Path,
    output: Path,
    distance: float = 5.0,
    smoothing: float = 1.0,
    preview: bool = True,
    **options: Any,
) -> str:
    """Detects, tracks, lifts and exports, and returns a summary for the user.

    The most prominent person goes to ``output``, such as ``take.bvh``, the others to
    ``take.person1.bvh`` and so on, and the preview to ``take.preview.mp4``.

    Args:
        **options: For :func:`meshgraph.detect`.
    """
    if output.suffix.lower() != ".bvh" or output.is_dir():
        raise ValueError(f"cannot write {output}: the output is a file that ends in .bvh")
    clip, film = Video(source), output.with_suffix(".preview.mp4")
    if any(path.exists() and path.samefile(source) for path in (output, film)):
        raise ValueError(f"cannot write {output} and {film}: one of them is the input")
    check_settings(clip.fps, distance, smoothing)
    output.parent.mkdir(parents=True, exist_ok=True)  # fails now, not after the long part
    takes, lines = [], []
    for number, (start, track) in enumerate(_tracks(clip, detector(**options))):
        world = lift_track(track.astype(float), "coco17", clip.fps, distance, smoothing).world
        path = output.with_suffix(f".person{number}{output.suffix}") if number else output
        write_bvh(path, fit_animation(torch.from_numpy(world), clip.fps))
        takes.append(Take(number, start, track, world.astype(np.float32)))
        lines.append(f"Wrote person {number}, frames {start:,} to {takes[-1].end - 1:,}, to {path}")
    if not takes:
        raise ValueError(
            f"nobody's limbs are seen in {source} for {_SHORTEST:g} s; if people are small in it, "
            "raise --size"
        )
    if preview:
        write_video(film, _preview(clip, takes), clip.fps)
    return "\n".join([*lines, *[f"Wrote the preview to {film}"] * preview])
