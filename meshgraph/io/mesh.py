"""Reads and writes triangle meshes in any of the supported formats."""

import os
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from meshgraph.geometry.triangles import check_mesh
from meshgraph.graphs import mesh_graph
from meshgraph.io.atomic import atomic_path
from meshgraph.io.files import reading
from meshgraph.io.mesh_formats import glb, obj, ply

_FORMATS = {".obj": obj, ".ply": ply, ".glb": glb}


def _format_of(path: Path) -> ModuleType:
    suffix = path.suffix.lower()
    if suffix not in _FORMATS:
        raise ValueError(f"{path}: a mesh file's name must end in .obj, .ply or .glb")
    return _FORMATS[suffix]


def _weld(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    """Keeps the first vertex at each position, in their old order, and renumbers the faces."""
    _, first_of_group, group_of_vertex = np.unique(
        vertices.numpy(), axis=0, return_index=True, return_inverse=True
    )
    kept = np.sort(first_of_group)
    new_index_of_group = first_of_group.argsort().argsort()  # each group's position in `kept`
    new_index = torch.from_numpy(new_index_of_group[group_of_vertex.ravel()])
    return vertices[kept], new_index[faces]


def read_mesh(path: str | os.PathLike[str], weld: bool = False) -> Data:
    """Reads an OBJ, PLY or GLB file, with the file's own vertex count, order and units.

    Polygons are cut into triangles. Normals, colours and texture coordinates are not read.

    Args:
        weld: Whether to join vertices at exactly the same position. PLY and GLB exporters store a
            vertex once for each side of a UV seam or sharp edge, which leaves the graph in pieces.

    Returns:
        ``pos`` ``[N, 3]`` in float32, ``face`` ``[3, F]`` and ``edge_index``.

    Raises:
        ValueError: With the file's name and what is wrong with it.
    """
    path = Path(path)
    mesh_format = _format_of(path)
    with reading(path):
        polygons = mesh_format.parse(path.read_bytes())
        vertices = torch.from_numpy(polygons.vertices.astype(np.float64)).float()
        faces = torch.from_numpy(polygons.triangles())
        if not len(faces):
            raise ValueError(f"it has {len(vertices):,} vertices but no faces")

        is_finite = vertices.isfinite().all(dim=1)
        if not is_finite.all():
            first_bad = int(is_finite.byte().argmin())
            raise ValueError(f"vertex {first_bad} (counted from 0) is not finite")
        check_mesh(vertices, faces)

    if weld:
        vertices, faces = _weld(vertices, faces)
    return mesh_graph(vertices, faces)


def write_mesh(
    path: str | os.PathLike[str], vertices: Tensor | Data, faces: Tensor | None = None
) -> None:
    """Writes an OBJ, PLY or GLB file atomically, in float32 and in the order given.

    Args:
        vertices: ``[N, 3]``, or a ``Data`` with ``pos`` and ``face``.
        faces: ``[F, 3]``.
    """
    mesh_format = _format_of(Path(path))
    if isinstance(vertices, Data) and vertices.face is not None:
        faces = vertices.face.T
        vertices = vertices.pos
    if faces is None:
        raise ValueError("write_mesh needs vertices and faces, or a Data with pos and face")

    vertices = torch.as_tensor(vertices)
    faces = torch.as_tensor(faces)
    check_mesh(vertices, faces)
    vertices = vertices.detach().cpu().float()
    if vertices.dim() != 2 or not len(faces) or not vertices.isfinite().all():
        raise ValueError("write_mesh needs one mesh [N, 3], with faces and finite coordinates")

    content = mesh_format.serialize(vertices.numpy(), faces.cpu().numpy())
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
