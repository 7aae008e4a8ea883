"""From a video's frames to everyone's 2D keypoints, with people followed from frame to frame."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from meshgraph.keypoints.tracking import track_people

_MAX_GAP_SECONDS = 2.0  # how long a person may be undetected and still keep their track


class VideoTracks(NamedTuple):
    """All ``D`` detections of a video, in the order of their frames."""

    poses: np.ndarray
    """``[D, 17, 3]`` in the layout ``coco17``: x and y in the video's pixels, and confidence."""
    frames: np.ndarray
    """``[D]``: each one's frame, from 0."""
    people: np.ndarray
    """``[D]``: each one's person, from 0 for the most prominent."""
    num_frames: int

    def in_frame(self, frame: int) -> np.ndarray:
        """The indices of one frame's detections, in the order of their people."""
        start, stop = self.frames.searchsorted([frame, frame + 1])
        return start + self.people[start:stop].argsort()

    def by_person(self) -> list[np.ndarray]:
        """For each person, the indices of their detections, in the order of their frames."""
        order = np.argsort(self.people, kind="stable")
        ends = np.bincount(self.people).cumsum()
        return np.split(order, ends[:-1])


def rescale_keypoints(
    keypoints: np.ndarray, old_size: tuple[int, int], new_size: tuple[int, int]
) -> np.ndarray:
    """``keypoints`` ``[..., 3]`` for the same picture at another width and height."""
    x_scale = new_size[0] / old_size[0]
    y_scale = new_size[1] / old_size[1]
    return keypoints * np.array([x_scale, y_scale, 1], keypoints.dtype)


def track_video(
    pictures: Iterable[Image.Image],
    detect: Callable[[Image.Image], np.ndarray],
    size: tuple[int, int],
    fps: float,
) -> VideoTracks:
    """Detects everyone in each frame, and tracks them.

    Args:
        pictures: The frames, which may have been shrunk.
        size: The video's own width and height, to which the keypoints are scaled.
    """
    poses_by_frame = [
        rescale_keypoints(detect(picture), picture.size, size) for picture in pictures
    ]
    num_frames = len(poses_by_frame)
    poses = np.concatenate(poses_by_frame)
    counts = [len(frame_poses) for frame_poses in poses_by_frame]
    frames = np.repeat(np.arange(num_frames), counts)

    if len(poses):
        max_gap = max(round(_MAX_GAP_SECONDS * fps), 1)
        people = track_people(poses.astype(float), frames, max_gap)
    else:
        people = np.zeros(0, int)
    return VideoTracks(poses, frames, people, num_frames)
