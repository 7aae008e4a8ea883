"""Shaded meshes over a photo, and from the side."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from meshgraph.geometry import vertex_normals
from meshgraph.geometry.raster import draw_mesh
from meshgraph.viz.figures import side_by_side

_COLOURS = torch.tensor(
    [[0.62, 0.76, 0.95], [0.95, 0.72, 0.58], [0.66, 0.88, 0.66], [0.9, 0.7, 0.9]]
)
_LIGHT = torch.tensor([0.3, -0.5, -0.81])
_PANEL_METRES, _MOST_PANELS = 2.3, 4


def draw_shaded(picture: Image.Image, points: Tensor, faces: Tensor, number: int = 0) -> None:
    """Paints ``points`` ``[N, 3]``, pixels and depth to scale, in the ``number``-th colour."""
    normals = vertex_normals(points, faces)
    lit = 0.3 + 0.2 * normals[:, 2].abs() + 0.55 * (normals @ _LIGHT.to(normals)).clamp(min=0)
    draw_mesh(picture, points, faces, lit[:, None] * _COLOURS[number % len(_COLOURS)])


def mesh_panel(
    vertices: Tensor, faces: Tensor, size: tuple[int, int], aside: bool, number: int = 0
) -> Image.Image:
    """Metres in camera axes on white, as the camera sees them or from its right."""
    points = vertices[:, [2, 1, 0]] * torch.tensor([1, 1, -1]) if aside else vertices
    low, high = points.aminmax(dim=0)
    zoom = min(size[1] / _PANEL_METRES, *(0.95 * torch.tensor(size) / (high - low)[:2]).tolist())
    panel = Image.new("RGB", size, "white")
    draw_shaded(
        panel, (points - (low + high) / 2) * zoom + torch.tensor([*size, 0]) / 2, faces, number
    )
    return panel


def draw_meshes(
    image: Image.Image,
    people: Sequence[Any],
    zoom: float = 1.0,
    numbers: Sequence[int] | None = None,
    panels: int | None = None,
) -> Image.Image:
    """The results of :func:`meshgraph.recover` over ``image``, beside the first four from the side.

    Args:
        zoom: The size of ``image`` over that of the picture which the results refer to.
        numbers: Which colour each person has.
        panels: How many side views there is room for; by default as many as are needed.
    """
    picture, views = image.copy(), []
    tensors = [(torch.from_numpy(p.vertices), torch.from_numpy(p.faces)) for p in people]
    numbers = range(len(people)) if numbers is None else numbers
    for i in sorted(range(len(people)), key=lambda i: people[i].camera.scale):  # the farthest first
        (vertices, faces), (scale, centre) = tensors[i], people[i].camera
        draw_shaded(
            picture,
            zoom * (scale * vertices + torch.tensor([*centre, 0]).float()),
            faces,
            numbers[i],
        )
    size = (max(image.height // 2, 1), image.height)
    for i in range(min(len(people), _MOST_PANELS) if panels is None else panels):
        views.append(
            mesh_panel(*tensors[i], size, True, numbers[i])
            if i < len(people)
            else Image.new("RGB", size, "white")
        )
    return side_by_side(picture, *views)
