"""Checks, edges and normals of triangle meshes."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from meshgraph.ops.runtime import probes


def check_mesh(vertices: Tensor, faces: Tensor) -> None:
    """Raises unless ``vertices`` is ``[..., N, 3]`` and ``faces`` ``[F, 3]`` indexes it."""
    if vertices.dim() < 2 or vertices.shape[-1] != 3 or not vertices.is_floating_point():
        found = f"{vertices.dtype} {list(vertices.shape)}"
        raise ValueError(f"vertices must be floats of shape [..., N, 3], got {found}")
    if faces.dim() != 2 or faces.shape[1] != 3 or faces.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            f"faces must be integers of shape [F, 3], got {faces.dtype} {list(faces.shape)}; "
            "PyG's data.face is the transpose"
        )
    if faces.numel() and not faces.is_meta:
        low, high = map(int, faces.aminmax())
        if low < 0 or high >= vertices.shape[-2]:
            raise IndexError(
                f"faces name vertex {low if low < 0 else high}, "
                f"but there are {vertices.shape[-2]} vertices"
            )


def mesh_edges(faces: Tensor, num_vertices: int) -> Tensor:
    """The ``edge_index`` of a mesh: each edge once in each direction, by target and then source."""
    with probes.outside_function_transforms():  # there, even constants hide their memory
        corners = torch.func.debug_unwrap(faces).cpu().numpy()
    start, end = corners.ravel(), corners[:, [1, 2, 0]].ravel()
    # SciPy's counting sort is three times as fast as torch.unique.
    sides = csr_array((start != end, (start, end)), (num_vertices, num_vertices))
    edges = (sides + sides.T).sorted_indices().tocoo()
    return torch.from_numpy(np.stack([edges.col, edges.row], dtype=np.int64)).to(faces.device)


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Unit normals ``[..., N, 3]``, weighted by area. They are 0 for a vertex with no face."""
    check_mesh(vertices, faces)
    a, b, c = (vertices.index_select(-2, corner) for corner in faces.T)
    area = torch.linalg.cross(b - a, c - a)
    normals = torch.zeros_like(vertices)
    for corner in faces.T:
        normals = normals.index_add(-2, corner, area)
    return torch.nn.functional.normalize(normals, dim=-1, eps=torch.finfo(normals.dtype).tiny)
