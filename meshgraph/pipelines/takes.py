"""From the people who were tracked in a video to the 3D motion of each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from meshgraph.pipelines.lifting import FEWEST_LIMB_JOINTS, load_lifter
from meshgraph.pipelines.motion import lift_track
from meshgraph.pipelines.video_tracking import VideoTracks

SHORTEST_SECONDS = 1.0
"""To get a take, a person's limbs must be seen for this long, or in half of the frames."""


class Take(NamedTuple):
    """One person, from the first frame that shows them to the last."""

    number: int
    """From 0 for the most prominent person."""
    start: int
    """The first frame."""
    keypoints: np.ndarray
    """``[T, 17, 3]`` in the layout ``coco17``, with zeros in the frames that lack the person."""
    world: np.ndarray
    """``[T, 17, 3]`` in the layout ``h36m17``: metres, with Y up and the floor at 0."""

    @property
    def end(self) -> int:
        """The frame after the last."""
        return self.start + len(self.keypoints)


def lift_takes(
    tracks: VideoTracks, fps: float, distance: float, smoothing: float
) -> Iterator[Take]:
    """Lifts each person who is seen for long enough, the most prominent first.

    ``distance`` and ``smoothing`` are those of :func:`meshgraph.pipelines.motion.lift_track`.
    """
    limb_confidence = tracks.poses[:, load_lifter().limb_joint_indices, 2]
    is_liftable = (limb_confidence > 0).sum(axis=1) >= FEWEST_LIMB_JOINTS
    min_frames = min(SHORTEST_SECONDS * fps, tracks.num_frames / 2)
    people = [indices for indices in tracks.by_person() if is_liftable[indices].sum() >= min_frames]

    for number, indices in enumerate(people):
        frames = tracks.frames[indices]
        start = int(frames[0])
        length = frames[-1] - start + 1
        keypoints = np.zeros((length, *tracks.poses.shape[1:]), tracks.poses.dtype)
        keypoints[frames - start] = tracks.poses[indices]

        motion = lift_track(keypoints.astype(float), "coco17", fps, distance, smoothing)
        yield Take(number, start, keypoints, motion.world)
