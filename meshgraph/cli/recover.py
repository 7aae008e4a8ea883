"""``meshgraph recover``: from pictures and videos to mesh files and overlays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from meshgraph.cli.frames import FRAME_SIDE, frames_to_detect, frames_with_progress
from meshgraph.cli.media_files import RENDERED, is_video, list_media, process_media
from meshgraph.io import images, write_mesh
from meshgraph.io.arrays import write_arrays
from meshgraph.io.video import Video, write_video
from meshgraph.models import DeFormer
from meshgraph.pipelines.detection import Detector, detector
from meshgraph.pipelines.recovery import Person, boxes_around, load_recoverer, recover
from meshgraph.pipelines.video_boxes import FixedBoxes, TrackedBoxes, VideoBoxes
from meshgraph.pipelines.video_tracking import track_video
from meshgraph.viz.overlay import draw_meshes

_FILE_SUFFIXES = (".obj", ".ply", ".glb", ".npz", ".mp4", *images.SUFFIXES)
_CAMERA_TO_Y_UP = np.array([1, -1, -1], np.float32)  # camera axes have y down and z away
_MAX_VIDEO_PANELS = 2  # side views beside a frame


def recover_files(
    source: Path,
    output: Path,
    boxes: list[list[float]] | None = None,
    mesh_format: str = "obj",
    checkpoint: Path | None = None,
    trunk: Path | None = None,
    **detector_options: Any,
) -> str:
    """Writes into the folder ``output``, and returns a summary for the user.

    Args:
        boxes: For every picture and frame, in place of detection.
        **detector_options: For :func:`meshgraph.detect`.
    """
    if output.suffix.lower() in _FILE_SUFFIXES and not output.is_dir():
        raise ValueError(
            f"cannot write {output}: there are files for each person, so name a folder"
        )
    media = list_media(source, output)
    model = load_recoverer(checkpoint, trunk)
    detect = None if boxes else detector(trunk=trunk, **detector_options)
    job = _Job(output, mesh_format, model, detect, given_boxes=boxes or [])

    count = process_media(media, job.process)
    noun = "mesh" if count == 1 else "meshes"
    return f"Wrote {count:,} {noun} to {output}"


@dataclass(frozen=True)
class _Job:
    """What one run of the command does with each of its files."""

    folder: Path
    mesh_format: str
    model: DeFormer
    detect: Detector | None
    """``None`` if the user gave boxes."""
    given_boxes: list[list[float]]

    def process(self, path: Path, name: str) -> int:
        """Writes each person's files and an overlay, and returns the number of meshes."""
        prefix = str(self.folder / name)
        if is_video(path):
            return self._process_video(Video(path), prefix)
        return self._process_picture(images.read_image(path), prefix)

    def _process_picture(self, picture: Image.Image, prefix: str) -> int:
        if self.detect is None:
            boxes = np.array(self.given_boxes)
        else:
            boxes = boxes_around(self.detect(picture), picture.size)
        people = recover(picture, boxes, self.model)

        for number, person in enumerate(people):
            self._write_person(f"{prefix}_person{number}", person)
        images.write_image(f"{prefix}{RENDERED}.jpg", _overlay(picture, people))
        return len(people)

    def _process_video(self, clip: Video, prefix: str) -> int:
        video_boxes: VideoBoxes
        if self.detect is None:
            video_boxes = FixedBoxes(self.given_boxes)
        else:
            pictures = frames_to_detect(clip, self.detect)
            tracks = track_video(pictures, self.detect, clip.size, clip.fps)
            video_boxes = TrackedBoxes(tracks, clip.size)
        num_panels = min(video_boxes.most_at_once, _MAX_VIDEO_PANELS)
        count = 0

        def overlays() -> Iterator[Image.Image]:
            nonlocal count
            for frame, picture in enumerate(frames_with_progress(clip, "recovering")):
                numbers, boxes = video_boxes.in_frame(frame)
                people = recover(picture, boxes, self.model)
                for number, person in zip(numbers, people, strict=True):
                    self._write_person(f"{prefix}_{frame:012}_person{number}", person)
                count += len(people)
                yield _overlay(picture, people, numbers, num_panels)

        write_video(f"{prefix}{RENDERED}.mp4", overlays(), clip.fps)
        return count

    def _write_person(self, prefix: str, person: Person) -> None:
        write_arrays(
            f"{prefix}.npz",
            vertices=person.vertices,
            faces=person.faces.astype(np.int32),
            joints=person.joints,
            keypoints=person.keypoints,
            box=person.box,
            camera_scale=person.camera.scale,
            camera_centre=person.camera.centre,
            joint_names=self.model.skeleton.names,
        )
        if self.mesh_format != "none":
            vertices = torch.from_numpy(person.vertices * _CAMERA_TO_Y_UP)
            write_mesh(f"{prefix}.{self.mesh_format}", vertices, torch.from_numpy(person.faces))


def _overlay(
    picture: Image.Image,
    people: list[Person],
    numbers: Sequence[int] | None = None,
    num_panels: int | None = None,
) -> Image.Image:
    shrunk = picture.copy()
    shrunk.thumbnail((FRAME_SIDE, FRAME_SIDE))
    zoom = shrunk.width / picture.width
    return draw_meshes(shrunk, people, zoom=zoom, numbers=numbers, panels=num_panels)
