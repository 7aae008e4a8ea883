"""``meshgraph detect``: from pictures and videos to keypoint files and overlays."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from meshgraph.cli.frames import frames_to_detect
from meshgraph.cli.media_files import RENDERED, is_video, list_media, process_media
from meshgraph.io import images
from meshgraph.io.keypoint_formats.openpose import write_openpose
from meshgraph.io.video import Video, write_video
from meshgraph.pipelines.detection import Detector, detector
from meshgraph.pipelines.video_tracking import rescale_keypoints
from meshgraph.viz.figures import draw_people

_FILE_SUFFIXES = (".json", ".mp4", *images.SUFFIXES)  # any other output is taken for a folder


def detect_files(source: Path, output: Path, **detector_options: Any) -> str:
    """Writes into the folder ``output``, and returns a summary for the user.

    For one picture, ``output`` may also name just the JSON file or the overlay.

    Args:
        **detector_options: For :func:`meshgraph.detect`.
    """
    if output.suffix.lower() in _FILE_SUFFIXES and not output.is_dir():
        _check_single_output(source, output)
        count = _detect_into_file(source, output, detector(**detector_options))
    else:
        media = list_media(source, output)
        count = _detect_into_folder(media, output, detector(**detector_options))

    noun = "pose" if count == 1 else "poses"
    return f"Wrote {count:,} {noun} to {output}"


def _check_single_output(source: Path, output: Path) -> None:
    if source.is_dir() or is_video(source) or output.suffix.lower() == ".mp4":
        raise ValueError(
            f"cannot write {output}: there is a file for each frame or picture, so name a folder"
        )
    if output.exists() and output.samefile(source):
        raise ValueError(f"cannot write {output}: it is the input")
    source.stat()  # raises if the file is missing, before the model is loaded


def _detect_into_file(source: Path, output: Path, detect: Detector) -> int:
    picture = images.read_image(source)
    people = detect(picture)
    if output.suffix.lower() == ".json":
        write_openpose(output, people)
    else:
        images.write_image(output, draw_people(picture, people))
    return len(people)


def _detect_into_folder(media: dict[Path, str], folder: Path, detect: Detector) -> int:
    def process(path: Path, name: str) -> int:
        process_file = _process_video if is_video(path) else _process_picture
        return process_file(path, str(folder / name), detect)

    return process_media(media, process)


def _process_picture(path: Path, prefix: str, detect: Detector) -> int:
    """Writes the keypoints and an overlay, and returns the number of poses."""
    picture = images.read_image(path)
    people = detect(picture)
    write_openpose(f"{prefix}_keypoints.json", people)
    images.write_image(f"{prefix}{RENDERED}.jpg", draw_people(picture, people))
    return len(people)


def _process_video(path: Path, prefix: str, detect: Detector) -> int:
    """Writes each frame's keypoints and a video of overlays, and returns the number of poses."""
    clip = Video(path)
    count = 0

    def overlays() -> Iterator[Image.Image]:
        nonlocal count
        for frame, picture in enumerate(frames_to_detect(clip, detect)):
            people = detect(picture)
            at_full_size = rescale_keypoints(people, picture.size, clip.size)
            write_openpose(f"{prefix}_{frame:012}_keypoints.json", at_full_size)
            count += len(people)
            yield draw_people(picture, people)

    write_video(f"{prefix}{RENDERED}.mp4", overlays(), clip.fps)
    return count
