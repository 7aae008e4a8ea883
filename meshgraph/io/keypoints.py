"""Reads what 2D pose detectors write, and tracks the people in it.

The formats themselves are in ``keypoint_formats/``.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meshgraph.graphs import Skeleton
from meshgraph.io.files import MAX_FRAMES, naming_errors
from meshgraph.io.keypoint_formats.detections import Detections
from meshgraph.io.keypoint_formats.dispatch import read_detections
from meshgraph.keypoints.recognition import layout_of_names, recognize_layout
from meshgraph.keypoints.tracking import track_people

MAX_PEOPLE = 500
"""The most people that one frame may have."""

# The whole-body layouts of 133 and 136 joints begin with coco17 and halpe26. The rest is dropped.
_BODY_JOINTS_OF_WHOLE_BODY = {133: 17, 136: 26}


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
        is_theirs = self.people == number
        track = np.zeros((self.num_frames, *self.poses.shape[1:]))
        track[self.frames[is_theirs]] = self.poses[is_theirs]
        return track

    def __repr__(self) -> str:
        return (
            f"Keypoints(frames={self.num_frames}, people={self.num_people}, layout={self.layout!r})"
        )


def read_keypoints(path: str | os.PathLike[str], skeleton: str | None = None) -> Keypoints:
    """Reads an OpenPose file or folder; AlphaPose, MMPose or COCO JSON; or ``.npy`` or ``.npz``.

    Args:
        skeleton: The layout's name. By default it comes from the file's joint names, or from where
            the joints lie.

    Raises:
        ValueError: With the file's name and what is wrong with it, or if the layout is in doubt.
    """
    path = Path(path)
    detections = read_detections(path)
    num_frames = detections.num_frames

    with naming_errors(path):
        if num_frames > MAX_FRAMES:
            raise ValueError(f"it spans {num_frames:,} frames, over the limit of {MAX_FRAMES:,}")
        poses, frames = _stack_in_time_order(detections)
        poses, frames = _keep_visible(poses, frames)
        _check_people_per_frame(frames)
        layout = _choose_layout(detections, poses, skeleton)
        people = track_people(poses, frames)
    return Keypoints(poses, frames, people, num_frames, layout)


def _stack_in_time_order(detections: Detections) -> tuple[np.ndarray, np.ndarray]:
    """The poses that have joints ``[D, J, 3]``, and their frames ``[D]``."""
    joint_counts = {len(pose) for pose in detections.poses} - {0}
    if not joint_counts:
        raise ValueError("nobody is in it")
    if len(joint_counts) > 1:
        raise ValueError(f"people have different numbers of joints, {sorted(joint_counts)}")
    (num_joints,) = joint_counts
    num_body_joints = _BODY_JOINTS_OF_WHOLE_BODY.get(num_joints, num_joints)

    order = np.argsort(detections.frames, kind="stable")
    kept = [i for i in order if len(detections.poses[i])]
    poses = np.stack([detections.poses[i] for i in kept])
    return poses[:, :num_body_joints], np.array(detections.frames)[kept]


def _keep_visible(poses: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sets missing joints to zeros, and drops the poses in which every joint is missing."""
    confidence = poses[..., 2]
    is_visible = np.isfinite(poses).all(axis=-1) & (confidence > 0)
    has_joints = is_visible.any(axis=1)
    if not has_joints.any():
        raise ValueError("nobody is in it: no joint has a confidence above 0")
    poses = np.where(is_visible[..., None], poses, 0)
    return poses[has_joints], frames[has_joints]


def _check_people_per_frame(frames: np.ndarray) -> None:
    most_people = np.bincount(frames).max()
    if most_people > MAX_PEOPLE:
        raise ValueError(
            f"one frame has {most_people:,} people, over the limit of {MAX_PEOPLE}; "
            "arrays are [frames, people, joints, 3]"
        )


def _choose_layout(detections: Detections, poses: np.ndarray, requested: str | None) -> str:
    """The requested layout, or else that of the joints' names, or else the one the poses fit."""
    num_joints = poses.shape[1]
    if requested is not None:
        expected = len(Skeleton.named(requested))
        if expected != num_joints:
            raise ValueError(f"it has {num_joints} joints, but {requested} has {expected}")
        return requested

    if len(detections.joint_names) >= num_joints:
        names = detections.joint_names[:num_joints]
        layout = layout_of_names(names)
        if not layout:
            raise ValueError(
                f"its joints ({', '.join(names)}) are in no known layout; "
                "if one fits, say so with --skeleton"
            )
        return layout

    usual = (name for name in detections.usual_layouts if len(Skeleton.named(name)) == num_joints)
    return recognize_layout(poses, next(usual, None))
