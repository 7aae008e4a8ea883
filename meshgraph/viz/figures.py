"""Stick figures. Left is blue and right is red."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from meshgraph.graphs import Skeleton

_COLOURS = {"left": "#1f77b4", "right": "#d62728"}
_VIEW = Rotation.from_euler("yx", [-40, 15], degrees=True).as_matrix()


def draw_figure(
    draw: ImageDraw.ImageDraw,
    skeleton: Skeleton,
    points: np.ndarray,
    order: Sequence[int] | np.ndarray,
    width: int = 3,
    middle: str = "#333333",
) -> None:
    """Draws the joints in ``order`` at ``points`` ``[J, 2]``, and the bones between them."""
    for joint in order:
        parent = skeleton.parents[joint]
        colour = _COLOURS.get(skeleton.names[joint].partition("_")[0], middle)
        if parent in order:
            draw.line([*points[parent], *points[joint]], colour, width)
        draw.ellipse([*(points[joint] - 0.85 * width), *(points[joint] + 0.85 * width)], colour)


def draw_people(image: Image.Image, people: np.ndarray, labels: Iterable[str] = ()) -> Image.Image:
    """A copy of ``image`` with ``people`` ``[P, 17, 3]`` on it, and a label above each."""
    picture, layout, width = image.copy(), Skeleton.named("coco18"), max(max(image.size) // 250, 2)
    draw, poses = ImageDraw.Draw(picture), Skeleton.named("coco17").convert(people, layout, True)
    for pose in poses:
        draw_figure(draw, layout, pose[:, :2], np.flatnonzero(pose[:, 2] > 0), width, "#ffdd33")
    for pose, label in zip(poses, labels, strict=False):
        seen = pose[pose[:, 2] > 0]
        place = (seen[:, 0].mean(), max(seen[:, 1].min() - 4 * width, 9 * width))
        draw.text(
            place,
            label,
            "white",
            anchor="mb",
            font_size=8 * width,
            stroke_width=2,
            stroke_fill="black",
        )
    return picture


def solid_panel(pose: np.ndarray | None, side: int, title: str) -> Image.Image:
    """``pose`` ``[17, 3]``, Y up, on a floor and from 40 degrees aside."""
    panel = Image.new("RGB", (side, side), "white")
    draw = ImageDraw.Draw(panel)
    draw.text((8, 6), title, "#555555", font_size=14)
    if pose is None:
        return panel
    focus = np.array([pose[0, 0], max(0.9, pose[0, 1] - 0.5), pose[0, 2]])

    def project(points: np.ndarray) -> np.ndarray:
        return ((points - focus) @ _VIEW.T)[..., :2] * [1, -1] * side / 2.7 + side / 2

    for axis, other in ((0, 2), (2, 0)):  # floor lines half a metre apart, which slide past
        for place in np.arange(np.ceil(2 * focus[axis] - 2), 2 * focus[axis] + 2) / 2:
            ends = np.zeros((2, 3))
            ends[:, axis], ends[:, other] = place, focus[other] + np.array([-1, 1])
            draw.line(project(ends).ravel().tolist(), "#cccccc")
    draw_figure(draw, Skeleton.named("h36m17"), project(pose), (pose @ _VIEW[2]).argsort())
    return panel


def side_by_side(*pictures: Image.Image) -> Image.Image:
    """In a row, on white."""
    row = Image.new(
        "RGB", (sum(p.width for p in pictures), max(p.height for p in pictures)), "white"
    )
    for place, picture in enumerate(pictures):
        row.paste(
            picture, (sum(p.width for p in pictures[:place]), (row.height - picture.height) // 2)
        )
    return row
