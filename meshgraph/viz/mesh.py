"""Shaded pictures of meshes."""

import os
from collections.abc import Mapping

import torch
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from torch import Tensor

from meshgraph.geometry.triangles import check_mesh
from meshgraph.io.atomic import atomic_path

_CLAY, _LIGHT = (0.86, 0.78, 0.7), (0.35, 0.45, 0.82)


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
    row = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, vertices) in zip(row, panels.items(), strict=True):
        check_mesh(vertices, faces)
        triangles = vertices.detach().cpu().double()[faces.cpu()]
        triangles = triangles[triangles[..., 2].mean(1).argsort()]  # the farthest are drawn first
        normals = torch.linalg.cross(*(triangles[:, 1:] - triangles[:, :1]).unbind(1))
        lit = (
            torch.nn.functional.normalize(normals, dim=1, eps=1e-300) @ normals.new_tensor(_LIGHT)
        ).abs()
        colours = ((0.25 + 0.75 * lit).unsqueeze(1) * lit.new_tensor(_CLAY)).numpy()
        outlines = list(triangles[..., :2].numpy())
        axes.add_collection(
            PolyCollection(outlines, facecolors=colours, edgecolors=colours, linewidths=0.2)
        )
        axes.set(title=title, aspect="equal")
        axes.autoscale()
        axes.set_axis_off()
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=130, bbox_inches="tight")
