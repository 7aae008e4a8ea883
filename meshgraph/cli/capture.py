"""``meshgraph capture``: from a video to an animation of each person in it."""

from pathlib import Path
from typing import Any

import torch

from meshgraph.cli.frames import frames_to_detect, frames_with_progress
from meshgraph.io import Video, write_bvh
from meshgraph.io.video import write_video
from meshgraph.pipelines.detection import detector
from meshgraph.pipelines.motion import check_settings
from meshgraph.pipelines.rotation_fitting import fit_animation
from meshgraph.pipelines.take_preview import draw_takes
from meshgraph.pipelines.takes import SHORTEST_SECONDS, Take, lift_takes
from meshgraph.pipelines.video_tracking import track_video

_PREVIEW_SIDE = 720  # the long side of the video in the preview


def capture(
    source: Path,
    output: Path,
    distance: float = 5.0,
    smoothing: float = 1.0,
    preview: bool = True,
    **detector_options: Any,
) -> str:
    """Detects, tracks, lifts and exports, and returns a summary for the user.

    The most prominent person goes to ``output``, such as ``take.bvh``, the others to
    ``take.person1.bvh`` and so on, and the preview to ``take.preview.mp4``.

    Args:
        **detector_options: For :func:`meshgraph.detect`.
    """
    if output.suffix.lower() != ".bvh" or output.is_dir():
        raise ValueError(f"cannot write {output}: the output is a file that ends in .bvh")
    clip = Video(source)
    preview_path = output.with_suffix(".preview.mp4")
    if any(path.exists() and path.samefile(source) for path in (output, preview_path)):
        raise ValueError(f"cannot write {output} and {preview_path}: one of them is the input")
    check_settings(clip.fps, distance, smoothing)
    output.parent.mkdir(parents=True, exist_ok=True)  # a bad path fails before the slow detection

    detect = detector(**detector_options)
    tracks = track_video(frames_to_detect(clip, detect), detect, clip.size, clip.fps)

    takes = []
    summary = []
    for take in lift_takes(tracks, clip.fps, distance, smoothing):
        takes.append(take)
        summary.append(_write_take(output, take, clip.fps))
    if not takes:
        raise ValueError(
            f"nobody's limbs are seen in {source} for {SHORTEST_SECONDS:g} s; "
            "if people are small in it, raise --size"
        )

    if preview:
        pictures = frames_with_progress(clip, "drawing", _PREVIEW_SIDE)
        write_video(preview_path, draw_takes(pictures, takes, clip.size), clip.fps)
        summary.append(f"Wrote the preview to {preview_path}")
    return "\n".join(summary)


def _write_take(output: Path, take: Take, fps: float) -> str:
    """Writes one person's BVH file, and returns its line of the summary."""
    path = output
    if take.number > 0:
        path = output.with_suffix(f".person{take.number}{output.suffix}")
    write_bvh(path, fit_animation(torch.from_numpy(take.world), fps))
    return f"Wrote person {take.number}, frames {take.start:,} to {take.end - 1:,}, to {path}"
