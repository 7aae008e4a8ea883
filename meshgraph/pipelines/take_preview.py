"""Draws a video with everyone's keypoints on it, beside the 3D poses of the most prominent."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from meshgraph.pipelines.takes import Take
from meshgraph.pipelines.video_tracking import rescale_keypoints
from meshgraph.viz.figures import draw_people, pose_3d_panel, side_by_side

_MAX_PANELS = 2
_MIN_PANEL_SIDE = 240
_MAX_PANEL_SIDE = 400


def draw_takes(
    pictures: Iterable[Image.Image], takes: Sequence[Take], size: tuple[int, int]
) -> Iterator[Image.Image]:
    """One picture for each frame, all of the same size.

    Args:
        pictures: The video's frames, which may have been shrunk.
        size: The video's own width and height, to which the takes' keypoints refer.
    """
    num_panels = min(len(takes), _MAX_PANELS)
    upcoming = deque(sorted(takes, key=lambda take: take.start))
    current: list[Take] = []
    for frame, picture in enumerate(pictures):
        while upcoming and upcoming[0].start <= frame:
            current.append(upcoming.popleft())
        current = [take for take in current if frame < take.end]
        current.sort(key=lambda take: take.number)

        overlay = _overlay(picture, current, frame, size)
        panel_side = min(max(picture.height, _MIN_PANEL_SIDE), _MAX_PANEL_SIDE)
        panels = [_panel(take, frame, panel_side) for take in current[:num_panels]]
        while len(panels) < num_panels:
            panels.append(Image.new("RGB", (panel_side, panel_side), "white"))
        yield side_by_side(overlay, *panels)


def _overlay(
    picture: Image.Image, takes: list[Take], frame: int, size: tuple[int, int]
) -> Image.Image:
    poses = []
    labels = []
    for take in takes:
        pose = take.keypoints[frame - take.start]
        if pose.any():
            poses.append(pose)
            labels.append(str(take.number))

    people = np.array(poses).reshape(-1, 17, 3)  # that shape even if there is nobody
    return draw_people(picture, rescale_keypoints(people, size, picture.size), labels)


def _panel(take: Take, frame: int, side: int) -> Image.Image:
    joints_3d = take.world[frame - take.start].astype(np.float32)
    return pose_3d_panel(joints_3d, side, title=f"Person {take.number}")
