"""Shaded meshes over a photo, and from the side."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from meshgraph.geometry import vertex_normals
from meshgraph.geometry.cameras import Camera
from meshgraph.geometry.raster import draw_mesh
from meshgraph.viz.figures import side_by_side

_COLOURS = torch.tensor(
    [
        [0.62, 0.76, 0.95],  # blue
        [0.95, 0.72, 0.58],  # orange
        [0.66, 0.88, 0.66],  # green
        [0.9, 0.7, 0.9],  # violet
    ]
)
_LIGHT_DIRECTION = torch.tensor([0.3, -0.5, -0.81])  # in camera axes: above and right of the camera
_PANEL_METRES = 2.3  # the minimum height that a side view shows
_PANEL_FILL = 0.95  # the largest fraction of a side view's width or height that the mesh takes
_MAX_PANELS = 4


class MeshInPicture(Protocol):
    """What is drawn of a ``meshgraph.pipelines.recovery.Person``."""

    @property
    def vertices(self) -> np.ndarray: ...
    @property
    def faces(self) -> np.ndarray: ...
    @property
    def camera(self) -> Camera: ...


def draw_shaded(picture: Image.Image, points: Tensor, faces: Tensor, number: int = 0) -> None:
    """Paints a mesh over ``picture``, in the ``number``-th colour.

    Args:
        points: ``[N, 3]``: x and y in pixels, and depth at the same scale.
    """
    normals = vertex_normals(points, faces)
    facing_camera = normals[:, 2].abs()
    facing_light = (normals @ _LIGHT_DIRECTION.to(normals)).clamp(min=0)
    brightness = 0.3 + 0.2 * facing_camera + 0.55 * facing_light
    colour = _COLOURS[number % len(_COLOURS)]
    draw_mesh(picture, points, faces, brightness[:, None] * colour)


def draw_meshes(
    image: Image.Image,
    people: Sequence[MeshInPicture],
    zoom: float = 1.0,
    numbers: Sequence[int] | None = None,
    panels: int | None = None,
) -> Image.Image:
    """Draws results of :func:`meshgraph.recover` over ``image``, with side views of the first four.

    Args:
        zoom: The size of ``image`` over that of the picture which the results refer to.
        numbers: Which colour each person has.
        panels: How many side views there is room for; by default as many as are needed.
    """
    if numbers is None:
        numbers = range(len(people))
    if panels is None:
        panels = min(len(people), _MAX_PANELS)

    picture = image.copy()
    farthest_first = sorted(range(len(people)), key=lambda i: people[i].camera.scale)
    for i in farthest_first:
        _draw_projected(picture, people[i], zoom, numbers[i])

    view_size = (max(image.height // 2, 1), image.height)
    views = [Image.new("RGB", view_size, "white") for _ in range(panels)]
    for view, person, number in zip(views, people, numbers, strict=False):
        _draw_side_view(view, person, number)
    return side_by_side(picture, *views)


def _draw_projected(picture: Image.Image, person: MeshInPicture, zoom: float, number: int) -> None:
    """Draws the mesh where the person's camera projects it."""
    origin = torch.tensor([*person.camera.centre, 0]).float()
    points = person.camera.scale * torch.from_numpy(person.vertices) + origin
    draw_shaded(picture, zoom * points, torch.from_numpy(person.faces), number)


def _draw_side_view(panel: Image.Image, person: MeshInPicture, number: int) -> None:
    """Draws the mesh in the middle of ``panel``, as seen from the camera's right."""
    x, y, z = torch.from_numpy(person.vertices).unbind(1)
    points = torch.stack([z, y, -x], dim=1)

    low, high = points.aminmax(dim=0)
    extent = (high - low)[:2]
    zooms_that_fit = _PANEL_FILL * torch.tensor(panel.size) / extent
    zoom = min(panel.height / _PANEL_METRES, *zooms_that_fit.tolist())

    centred = points - (low + high) / 2
    panel_centre = torch.tensor([panel.width, panel.height, 0]) / 2
    draw_shaded(panel, centred * zoom + panel_centre, torch.from_numpy(person.faces), number)
