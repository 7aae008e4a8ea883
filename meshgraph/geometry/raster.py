"""Draws triangle meshes into pictures, without OpenGL."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from meshgraph.geometry.triangles import check_mesh
from meshgraph.ops.runtime.jit import jit

_FINER = 2  # samples along each side of a pixel


@jit
def _fill(
    points: np.ndarray, faces: np.ndarray, values: np.ndarray, out: np.ndarray, depth: np.ndarray
) -> None:
    height, width = depth.shape
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x0, y0 = points[a, 0], points[a, 1]
        x1, y1, x2, y2 = points[b, 0] - x0, points[b, 1] - y0, points[c, 0] - x0, points[c, 1] - y0
        area = x1 * y2 - x2 * y1
        if not 1e-12 < abs(area) < np.inf:
            continue
        left, right = (
            min(max(x0 + min(0, x1, x2) + 0.5, 0), width),
            min(max(x0 + max(0, x1, x2) + 0.5, 0), width),
        )
        top, bottom = (
            min(max(y0 + min(0, y1, y2) + 0.5, 0), height),
            min(max(y0 + max(0, y1, y2) + 0.5, 0), height),
        )
        for row in range(int(top - 1e-9), int(bottom)):
            for column in range(int(left - 1e-9), int(right)):
                x, y = column + 0.5 - x0, row + 0.5 - y0
                v, w = (x * y2 - x2 * y) / area, (x1 * y - x * y1) / area
                u = 1 - v - w
                z = u * points[a, 2] + v * points[b, 2] + w * points[c, 2]
                if min(u, v, w) > -1e-9 and z < depth[row, column]:
                    depth[row, column] = z
                    for k in range(values.shape[1]):
                        out[row, column, k] = u * values[a, k] + v * values[b, k] + w * values[c, k]


def rasterize(
    points: Tensor, faces: Tensor, values: Tensor, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """The nearest surface at each pixel's centre: its values ``[H, W, C]`` and depth ``[H, W]``.

    Where there is none, values are 0 and depth is infinite. Both are linear across a triangle.

    Args:
        points: ``[N, 3]``: x and y in pixels, and depth.
        values: ``[N, C]``, such as colours.
    """
    check_mesh(points, faces)
    if points.dim() != 2 or values.dim() != 2 or len(values) != len(points):
        raise ValueError(
            "expected points [N, 3] and values [N, C], "
            f"got {list(points.shape)} and {list(values.shape)}"
        )
    out, depth = (
        np.zeros((height, width, values.shape[1]), "f4"),
        np.full((height, width), np.inf, "f4"),
    )
    arrays = (
        x.detach().cpu().contiguous().numpy()
        for x in (points.double(), faces.long(), values.float())
    )
    _fill(*arrays, out, depth)
    return torch.from_numpy(out), torch.from_numpy(depth)


def draw_mesh(picture: Image.Image, points: Tensor, faces: Tensor, colours: Tensor) -> None:
    """Paints a mesh with ``colours`` ``[N, 3]`` from 0 to 1 over ``picture``, with smooth edges."""
    limits, flat = torch.tensor(picture.size), points[:, :2].nan_to_num()
    low, high = (
        x.clamp(limits * 0, limits).long() for x in (flat.amin(0).floor(), flat.amax(0).ceil())
    )
    if (high > low).all():
        width, height = ((high - low) * _FINER).tolist()
        shifted = (points - torch.nn.functional.pad(low, (0, 1))) * _FINER
        rgba = torch.nn.functional.pad(colours.clamp(0, 1), (0, 1), value=1) * 255 + 0.5
        layer = Image.fromarray(
            rasterize(shifted, faces, rgba, height, width)[0].byte().numpy()
        ).reduce(_FINER)
        picture.paste(layer, (int(low[0]), int(low[1])), layer)
