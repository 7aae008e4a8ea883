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
    if faces.numel() == 0 or faces.is_meta:
        return

    num_vertices = vertices.shape[-2]
    lowest, highest = map(int, faces.aminmax())
    if lowest < 0 or highest >= num_vertices:
        bad_index = lowest if lowest < 0 else highest
        raise IndexError(f"faces name vertex {bad_index}, but there are {num_vertices} vertices")


def mesh_edges(faces: Tensor, num_vertices: int) -> Tensor:
    """The ``edge_index`` of a mesh: each edge once in each direction, by target and then source."""
    # Inside a torch.func transform, not even a constant tensor can be read as a NumPy array.
    with probes.outside_function_transforms():
        corners = torch.func.debug_unwrap(faces).cpu().numpy()
    start = corners.ravel()
    end = corners[:, [1, 2, 0]].ravel()

    # SciPy's counting sort is three times as fast as torch.unique.
    is_edge = start != end  # a face may name a vertex twice
    one_way = csr_array((is_edge, (start, end)), shape=(num_vertices, num_vertices))
    adjacency = (one_way + one_way.T).sorted_indices().tocoo()
    edge_index = np.stack([adjacency.col, adjacency.row], dtype=np.int64)
    return torch.from_numpy(edge_index).to(faces.device)


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Unit normals ``[..., N, 3]``, weighted by area. They are 0 for a vertex with no face."""
    check_mesh(vertices, faces)
    a, b, c = (vertices.index_select(-2, corner) for corner in faces.T)
    face_normals = torch.linalg.cross(b - a, c - a)  # each has the length of twice the area

    normals = torch.zeros_like(vertices)
    for corner in faces.T:
        normals = normals.index_add(-2, corner, face_normals)
    return torch.nn.functional.normalize(normals, dim=-1, eps=torch.finfo(normals.dtype).tiny)
