"""A folder with one keypoint file for each frame, ordered by the numbers in their names."""

import re
import warnings
from collections.abc import Callable, Collection
from pathlib import Path

from meshgraph.io.files import naming_errors
from meshgraph.io.keypoint_formats.detections import Detections
from meshgraph.io.keypoint_formats.timeline import LabelledPose, arrange_by_label


def read_frames(folder: Path, suffix: str, read_file: Callable[[Path], Detections]) -> Detections:
    """Reads each file that ends in ``suffix`` with ``read_file``.

    A file that cannot be read becomes an empty frame, with a warning.
    """
    visible = [path for path in folder.iterdir() if not path.name.startswith(".")]
    paths = sorted(path for path in visible if path.suffix.lower() == suffix)
    if not paths:
        raise ValueError(f"cannot read {folder}: there are no {suffix} files in it")
    if len(paths) == 1:
        return read_file(paths[0])

    frames = {}
    errors = {}
    for path in paths:
        try:
            frames[path.name] = read_file(path)
        except ValueError as error:
            errors[path.name] = error

    if errors:
        first_error = next(iter(errors.values()))
        if not frames:
            raise first_error
        message = f"{len(errors)} of {len(paths)} files were skipped; {first_error}"
        warnings.warn(message, stacklevel=4)  # the caller of read_keypoints

    with naming_errors(folder):
        return _join_frames(frames, skipped_names=errors.keys())


def _join_frames(frames: dict[str, Detections], skipped_names: Collection[str]) -> Detections:
    """One clip, from the detections of each file by its name."""
    poses = []
    for name, frame in frames.items():
        if frame.num_frames > 1:
            raise ValueError(f"{name} is a whole clip; give that file, not its folder")
        poses += [LabelledPose(name, pose) for pose in frame.poses]

    # A skipped file that is named like the frames is a damaged frame, and keeps its place.
    patterns = {_without_numbers(name) for name in frames}
    damaged_names = [name for name in skipped_names if _without_numbers(name) in patterns]
    labels = [*frames, *damaged_names]

    first = next(iter(frames.values()))
    return arrange_by_label(poses, labels, first.joint_names, first.usual_layouts)


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name.lower())
