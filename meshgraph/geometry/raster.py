"""Draws triangle meshes into pictures, without OpenGL."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from meshgraph.geometry.triangles import check_mesh
from meshgraph.ops.runtime.jit import jit

_SUPERSAMPLING = 2  # samples along each side of a pixel
_MIN_AREA = 1e-12
_EDGE_TOLERANCE = 1e-9  # so that rounding opens no crack between two faces


@jit
def _pixel_span(origin: float, offset_b: float, offset_c: float, size: int) -> tuple[int, int]:
    """Along one axis, the start and stop of the pixels whose centres a triangle may cover."""
    low = origin + min(0, offset_b, offset_c) + 0.5
    high = origin + max(0, offset_b, offset_c) + 0.5
    low = min(max(low, 0), size)
    high = min(max(high, 0), size)
    return int(low - _EDGE_TOLERANCE), int(high)


@jit
def _fill_triangles(
    points: np.ndarray, faces: np.ndarray, values: np.ndarray, out: np.ndarray, depth: np.ndarray
) -> None:
    """Interpolates ``values`` into ``out`` ``[H, W, C]``, with ``depth`` as the z-buffer."""
    height, width = depth.shape
    for face in range(len(faces)):
        # Positions are relative to the corner a.
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay = points[a, 0], points[a, 1]
        bx, by = points[b, 0] - ax, points[b, 1] - ay
        cx, cy = points[c, 0] - ax, points[c, 1] - ay
        double_area = bx * cy - cx * by
        if not _MIN_AREA < abs(double_area) < np.inf:  # also skips a face with NaN
            continue

        left, right = _pixel_span(ax, bx, cx, width)
        top, bottom = _pixel_span(ay, by, cy, height)
        for row in range(top, bottom):
            for column in range(left, right):
                x = column + 0.5 - ax
                y = row + 0.5 - ay

                # u, v and w are the barycentric weights of a, b and c.
                v = (x * cy - cx * y) / double_area
                w = (bx * y - x * by) / double_area
                u = 1 - v - w
                z = u * points[a, 2] + v * points[b, 2] + w * points[c, 2]
                if min(u, v, w) > -_EDGE_TOLERANCE and z < depth[row, column]:
                    depth[row, column] = z
                    for k in range(values.shape[1]):
                        out[row, column, k] = u * values[a, k] + v * values[b, k] + w * values[c, k]


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().numpy()


def rasterize(
    points: Tensor, faces: Tensor, values: Tensor, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """The nearest surface at each pixel's centre: its values ``[H, W, C]`` and depth ``[H, W]``.

    Where there is none, values are 0 and depth is infinite. Both are linear across a triangle.

    Args:
        points: ``[N, 3]``: x and y in pixels, and depth.
        faces: ``[F, 3]``.
        values: ``[N, C]``, such as colours.
    """
    check_mesh(points, faces)
    if points.dim() != 2 or values.dim() != 2 or len(values) != len(points):
        raise ValueError(
            "expected points [N, 3] and values [N, C], "
            f"got {list(points.shape)} and {list(values.shape)}"
        )

    out = np.zeros((height, width, values.shape[1]), np.float32)
    depth = np.full((height, width), np.inf, np.float32)
    _fill_triangles(
        _to_numpy(points.double()), _to_numpy(faces.long()), _to_numpy(values.float()), out, depth
    )
    return torch.from_numpy(out), torch.from_numpy(depth)


def draw_mesh(picture: Image.Image, points: Tensor, faces: Tensor, colours: Tensor) -> None:
    """Paints a mesh over ``picture``, with smooth edges.

    Args:
        points: ``[N, 3]``: x and y in pixels, and depth.
        faces: ``[F, 3]``.
        colours: ``[N, 3]``, from 0 to 1.
    """
    # Only the part of the picture within the mesh's bounding box is drawn.
    size = torch.tensor(picture.size)
    origin = torch.zeros_like(size)
    points_2d = points[:, :2].nan_to_num()
    top_left = points_2d.amin(0).floor().clamp(origin, size).long()
    bottom_right = points_2d.amax(0).ceil().clamp(origin, size).long()
    if (bottom_right <= top_left).any():
        return

    width, height = ((bottom_right - top_left) * _SUPERSAMPLING).tolist()
    points_in_box = (points - pad(top_left, (0, 1))) * _SUPERSAMPLING
    opaque_colours = pad(colours.clamp(0, 1), (0, 1), value=1)  # appends an alpha of 1
    rgba = opaque_colours * 255 + 0.5  # the half makes the cast to bytes round
    samples, _ = rasterize(points_in_box, faces, rgba, height, width)

    layer = Image.fromarray(samples.byte().numpy()).reduce(_SUPERSAMPLING)
    left, top = top_left.tolist()
    picture.paste(layer, (left, top), mask=layer)
