"""Shaded pictures of meshes."""

import os
from collections.abc import Mapping

import torch
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from torch import Tensor

from meshgraph.geometry.triangles import check_mesh
from meshgraph.io.atomic import atomic_path

_CLAY_COLOUR = (0.86, 0.78, 0.7)
_LIGHT_DIRECTION = (0.35, 0.45, 0.82)


def save_mesh_panels(
    path: str | os.PathLike[str], panels: Mapping[str, Tensor], faces: Tensor
) -> None:
    """Draws versions of one mesh side by side, seen along -Z with Y up.

    Args:
        path: The picture, in any format that Matplotlib writes.
        panels: Each panel's title and vertices ``[N, 3]``.
        faces: ``[F, 3]``.
    """
    figure = Figure(figsize=(3.6 * len(panels), 5.4), layout="constrained")
    (row,) = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, vertices) in zip(row, panels.items(), strict=True):
        axes.add_collection(_shaded_triangles(vertices, faces))
        axes.set(title=title, aspect="equal")
        axes.autoscale()
        axes.set_axis_off()

    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=130, bbox_inches="tight")


def _shaded_triangles(vertices: Tensor, faces: Tensor) -> PolyCollection:
    check_mesh(vertices, faces)
    triangles = vertices.detach().cpu().double()[faces.cpu()]
    z = triangles[..., 2]
    farthest_first = z.mean(dim=1).argsort()  # the painter's algorithm
    triangles = triangles[farthest_first]

    first, second, third = triangles.unbind(dim=1)
    normals = torch.linalg.cross(second - first, third - first)
    normals = torch.nn.functional.normalize(normals, dim=1, eps=1e-300)  # a mesh may be tiny
    facing_light = (normals @ normals.new_tensor(_LIGHT_DIRECTION)).abs()
    brightness = 0.25 + 0.75 * facing_light
    colours = (brightness[:, None] * brightness.new_tensor(_CLAY_COLOUR)).numpy()

    # Thin edges in the faces' own colours close the gaps that antialiasing leaves.
    outlines = list(triangles[..., :2].numpy())
    return PolyCollection(outlines, facecolors=colours, edgecolors=colours, linewidths=0.2)
