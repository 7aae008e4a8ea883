"""Stick figures, and the panels that show them. Left is blue and right is red."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from meshgraph.graphs import Skeleton

_SIDE_COLOURS = {"left": "#1f77b4", "right": "#d62728"}
_DARK_GREY = "#333333"
_LIGHT_GREY = "#cccccc"
_TITLE_GREY = "#555555"
_YELLOW = "#ffdd33"

_VIEW = Rotation.from_euler("yx", [-40, 15], degrees=True).as_matrix()  # from the side and above
_PANEL_METRES = 2.7  # the width and height that a 3D panel shows
_FLOOR_LINES_PER_METRE = 2
_FLOOR_HALF_WIDTH = 1  # metres to each side of the person


def draw_figure(
    draw: ImageDraw.ImageDraw,
    skeleton: Skeleton,
    points: np.ndarray,
    joints: Sequence[int] | np.ndarray,
    line_width: int = 3,
    middle_colour: str = _DARK_GREY,
) -> None:
    """Draws ``joints``, in that order, at their ``points`` ``[J, 2]``, and the bones between them.

    Args:
        middle_colour: For the joints that are neither left nor right.
    """
    radius = 0.85 * line_width
    for joint in joints:
        side = skeleton.names[joint].partition("_")[0]
        colour = _SIDE_COLOURS.get(side, middle_colour)
        parent = skeleton.parents[joint]
        if parent in joints:
            draw.line([*points[parent], *points[joint]], colour, line_width)

        top_left = points[joint] - radius
        bottom_right = points[joint] + radius
        draw.ellipse([*top_left, *bottom_right], colour)


def draw_people(image: Image.Image, people: np.ndarray, labels: Iterable[str] = ()) -> Image.Image:
    """A copy of ``image`` with ``people`` ``[P, 17, 3]`` on it, and a label above each."""
    picture = image.copy()
    draw = ImageDraw.Draw(picture)
    line_width = max(max(image.size) // 250, 2)

    layout = Skeleton.named("coco18")  # it has a neck, which joins the head to the shoulders
    poses = Skeleton.named("coco17").convert(people, layout, confidence=True)
    for pose in poses:
        xy, confidence = pose[:, :2], pose[:, 2]
        visible_joints = np.flatnonzero(confidence > 0)
        draw_figure(draw, layout, xy, visible_joints, line_width, middle_colour=_YELLOW)
    for pose, label in zip(poses, labels, strict=False):
        _draw_label(draw, pose, label, line_width)
    return picture


def _draw_label(draw: ImageDraw.ImageDraw, pose: np.ndarray, label: str, line_width: int) -> None:
    """Writes ``label`` above the pose's highest joint, but within the picture."""
    font_size = 8 * line_width
    x, y, confidence = pose.T
    is_visible = confidence > 0
    centre = x[is_visible].mean()
    bottom = max(y[is_visible].min() - 4 * line_width, font_size + line_width)
    draw.text(
        (centre, bottom),
        label,
        fill="white",
        anchor="mb",  # the middle of the text's bottom edge
        font_size=font_size,
        stroke_width=2,
        stroke_fill="black",
    )


def draw_title(draw: ImageDraw.ImageDraw, title: str) -> None:
    """Writes ``title`` in a panel's top left corner."""
    draw.text((8, 6), title, fill=_TITLE_GREY, font_size=14)


def pose_3d_panel(joints_3d: np.ndarray, side: int, title: str) -> Image.Image:
    """A square picture of a pose on a floor, seen from 40 degrees to the side.

    Args:
        joints_3d: ``[17, 3]`` in the layout ``h36m17``: metres, with Y up and the floor at 0.
        side: The picture's width and height, in pixels.
    """
    panel = Image.new("RGB", (side, side), "white")
    draw = ImageDraw.Draw(panel)
    draw_title(draw, title)

    # The view follows the pelvis over the floor, and rises only for a high jump.
    pelvis_x, pelvis_y, pelvis_z = joints_3d[0]
    focus = np.array([pelvis_x, max(0.9, pelvis_y - 0.5), pelvis_z])

    def project(points: np.ndarray) -> np.ndarray:
        in_view = (points - focus) @ _VIEW.T
        y_down = in_view[..., :2] * [1, -1]
        return y_down * side / _PANEL_METRES + side / 2

    for ends in _floor_lines(focus):
        draw.line(project(ends).ravel().tolist(), _LIGHT_GREY)
    towards_viewer = _VIEW[2]
    farthest_first = (joints_3d @ towards_viewer).argsort()
    draw_figure(draw, Skeleton.named("h36m17"), project(joints_3d), farthest_first)
    return panel


def _floor_lines(focus: np.ndarray) -> list[np.ndarray]:
    """The ends ``[2, 3]`` of the grid's lines near ``focus``. The grid is fixed to the floor."""
    x_axis, z_axis = 0, 2
    lines_each_way = _FLOOR_LINES_PER_METRE * _FLOOR_HALF_WIDTH
    lines = []
    for across, along in ((x_axis, z_axis), (z_axis, x_axis)):
        middle = _FLOOR_LINES_PER_METRE * focus[across]
        for number in np.arange(np.ceil(middle - lines_each_way), middle + lines_each_way):
            ends = np.zeros((2, 3))
            ends[:, across] = number / _FLOOR_LINES_PER_METRE
            ends[:, along] = focus[along] + np.array([-_FLOOR_HALF_WIDTH, _FLOOR_HALF_WIDTH])
            lines.append(ends)
    return lines


def side_by_side(*pictures: Image.Image) -> Image.Image:
    """Joins ``pictures`` in a row, on a white background."""
    width = sum(picture.width for picture in pictures)
    height = max(picture.height for picture in pictures)
    row = Image.new("RGB", (width, height), "white")

    left = 0
    for picture in pictures:
        top = (height - picture.height) // 2
        row.paste(picture, (left, top))
        left += picture.width
    return row
