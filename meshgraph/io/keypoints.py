"""Reads what 2D pose detectors write."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meshgraph.graphs import Skeleton
from meshgraph.io import keypoint_arrays, keypoint_json
from meshgraph.io.detections import MAX_FRAMES, Detections
from meshgraph.keypoints.recognition import layout_of_names, recognize_layout
from meshgraph.keypoints.tracking import track_people

MAX_PEOPLE = 500
"""In one frame."""

_WHOLE_BODY = {133: 17, 136: 26}  # these begin with coco17 and halpe26; the rest is face and hands


@dataclass(frozen=True, eq=False, repr=False)
class Keypoints:
    """The detections of a clip, with people tracked.

    Attributes:
        poses: ``[D, J, 3]``: x, y and confidence, which is 0 for a missing joint.
        frames: ``[D]``, each detection's frame, from 0.
        people: ``[D]``, each detection's person, from 0 for the most prominent.
        num_frames: The clip's length, empty frames included.
        layout: The name of the joints' layout.
    """

    poses: np.ndarray
    frames: np.ndarray
    people: np.ndarray
    num_frames: int
    layout: str

    @property
    def skeleton(self) -> Skeleton:
        return Skeleton.named(self.layout)

    @property
    def num_people(self) -> int:
        return int(self.people.max()) + 1

    def person(self, number: int = 0) -> np.ndarray:
        """One person's keypoints ``[T, J, 3]``, with zeros in the frames that lack them."""
        if not 0 <= number < self.num_people:
            raise ValueError(
                f"there is no person {number}; the clip has 0 to {self.num_people - 1}"
            )
        track = np.zeros((self.num_frames, *self.poses.shape[1:]))
        track[self.frames[self.people == number]] = self.poses[self.people == number]
        return track

    def __repr__(self) -> str:
        return (
            f"Keypoints(frames={self.num_frames}, people={self.num_people}, layout={self.layout!r})"
        )


def _layout(found: Detections, poses: np.ndarray, given: str | None) -> str:
    joints = poses.shape[1]
    if given is not None:
        if len(Skeleton.named(given)) != joints:
            raise ValueError(
                f"it has {joints} joints, but {given} has {len(Skeleton.named(given))}"
            )
        return given
    if len(found.names) >= joints:
        if named := layout_of_names(found.names[:joints]):
            return named
        raise ValueError(
            f"its joints ({', '.join(found.names[:joints])}) are in no known layout; if one fits, "
            "say so with --skeleton"
        )
    return recognize_layout(
        poses, next((name for name in found.usual if len(Skeleton.named(name)) == joints), None)
    )


def _assemble(found: Detections, skeleton: str | None) -> Keypoints:
    if found.num_frames > MAX_FRAMES:
        raise ValueError(f"it spans {found.num_frames:,} frames, over the limit of {MAX_FRAMES:,}")
    counts = {len(pose) for pose in found.poses} - {0}
    if len(counts) != 1:
        raise ValueError(
            f"people have different numbers of joints, {sorted(counts)}"
            if counts
            else "nobody is in it"
        )
    kept = [i for i in np.argsort(found.frames, kind="stable") if len(found.poses[i])]
    joints = counts.pop()
    poses = np.stack([found.poses[i] for i in kept])[:, : _WHOLE_BODY.get(joints, joints)]
    seen = np.isfinite(poses).all(-1) & (poses[..., 2] > 0)
    poses, frames = (
        np.where(seen[..., None], poses, 0)[seen.any(1)],
        np.array(found.frames)[kept][seen.any(1)],
    )
    if not len(poses):
        raise ValueError("nobody is in it: no joint has a confidence above 0")
    if (most := np.bincount(frames).max()) > MAX_PEOPLE:
        raise ValueError(
            f"one frame has {most:,} people, over the limit of {MAX_PEOPLE}; arrays are [frames, "
            "people, joints, 3]"
        )
    layout = _layout(found, poses, skeleton)
    return Keypoints(poses, frames, track_people(poses, frames), found.num_frames, layout)


def read_keypoints(path: str | os.PathLike[str], skeleton: str | None = None) -> Keypoints:
    """Reads an OpenPose file or folder; AlphaPose, MMPose or COCO JSON; or ``.npy`` or ``.npz``.

    Args:
        skeleton: The layout's name. By default it comes from the file's joint names, or from where
            the joints lie.

    Raises:
        ValueError: With the file's name and what is wrong with it, or if the layout is in doubt.
    """
    path = Path(path)
    if path.is_dir():
        found = keypoint_json.read_folder(path)
    elif path.suffix.lower() in (".npy", ".npz"):
        found = keypoint_arrays.read_file(path)
    else:
        found = keypoint_json.read_file(path)
    try:
        return _assemble(found, skeleton)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
