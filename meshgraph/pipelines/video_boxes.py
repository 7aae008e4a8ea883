"""Where each person is in each frame of a video, as the boxes that ``recover`` takes."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from meshgraph.pipelines.recovery import boxes_around
from meshgraph.pipelines.video_tracking import VideoTracks


class VideoBoxes(Protocol):
    most_at_once: int
    """The largest number of people in a frame."""

    def in_frame(self, frame: int) -> tuple[list[int], np.ndarray]:
        """The numbers of a frame's people, in ascending order, and their boxes ``[P, 4]``."""
        ...


class FixedBoxes:
    """The same boxes in every frame."""

    def __init__(self, boxes: Sequence[Sequence[float]]) -> None:
        self._boxes = np.array(boxes)
        self.most_at_once = len(boxes)

    def in_frame(self, frame: int) -> tuple[list[int], np.ndarray]:
        return list(range(len(self._boxes))), self._boxes


class TrackedBoxes:
    """The boxes around tracked keypoints, in a video of width and height ``size``."""

    def __init__(self, tracks: VideoTracks, size: tuple[int, int]) -> None:
        self._tracks = tracks
        self._boxes = boxes_around(tracks.poses, size)
        self.most_at_once = int(np.bincount(tracks.frames).max(initial=0))

    def in_frame(self, frame: int) -> tuple[list[int], np.ndarray]:
        indices = self._tracks.in_frame(frame)
        return self._tracks.people[indices].tolist(), self._boxes[indices]
