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
from meshgraph.io import glb, obj, ply
from meshgraph.io.atomic import atomic_path
from meshgraph.io.files import reading

_FORMATS = {".obj": obj, ".ply": ply, ".glb": glb}


def _format(path: Path) -> ModuleType:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path}: a mesh file's name must end in .obj, .ply or .glb")
    return _FORMATS[path.suffix.lower()]


def _triangulate(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Cuts each polygon into a fan around its first corner."""
    counts = np.maximum(sizes - 2, 0)
    first = np.repeat(sizes.cumsum() - sizes, counts)
    second = first + 1 + np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return corners[np.stack([first, second, second + 1], axis=1)]


def _weld(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    _, first, group = np.unique(vertices.numpy(), axis=0, return_index=True, return_inverse=True)
    renumber = torch.from_numpy(first.argsort().argsort()[group.ravel()])
    return vertices[np.sort(first)], renumber[faces]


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
    reader = _format(path)
    with reading(path):
        points, corners, sizes = reader.parse(path.read_bytes())
        vertices = torch.from_numpy(points.astype(np.float64)).float()
        faces = torch.from_numpy(_triangulate(corners, sizes))
        if not len(faces):
            raise ValueError(f"it has {len(vertices):,} vertices but no faces")
        if not (finite := vertices.isfinite().all(1)).all():
            raise ValueError(f"vertex {int(finite.byte().argmin())} (counted from 0) is not finite")
        check_mesh(vertices, faces)
    return mesh_graph(*(_weld(vertices, faces) if weld else (vertices, faces)))


def write_mesh(
    path: str | os.PathLike[str], vertices: Tensor | Data, faces: Tensor | None = None
) -> None:
    """Writes an OBJ, PLY or GLB file atomically, in float32 and in the order given.

    Args:
        vertices: ``[N, 3]``, or a ``Data`` with ``pos`` and ``face``.
        faces: ``[F, 3]``.
    """
    writer = _format(Path(path))
    if isinstance(vertices, Data) and vertices.face is not None:
        vertices, faces = vertices.pos, vertices.face.T
    if faces is None:
        raise ValueError("write_mesh needs vertices and faces, or a Data with pos and face")
    vertices, faces = torch.as_tensor(vertices), torch.as_tensor(faces)
    check_mesh(vertices, faces)
    vertices = vertices.detach().cpu().float()
    if vertices.dim() != 2 or not len(faces) or not vertices.isfinite().all():
        raise ValueError("write_mesh needs one mesh [N, 3], with faces and finite coordinates")
    content = writer.serialize(vertices.numpy(), faces.cpu().numpy())
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
