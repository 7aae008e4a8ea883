"""Transforms, geometry and mesh files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
import trimesh
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch_geometric.transforms import FaceToEdge
from torch_geometric.utils import get_mesh_laplacian, to_scipy_sparse_matrix

from benchmarks.harness import Entry
from meshgraph.geometry import cotangent_laplacian, decimate, mesh_edges, taubin_smooth
from meshgraph.geometry.raster import rasterize
from meshgraph.graphs import Body, MeshToGraph, ReorderNodes, mesh_graph
from meshgraph.io import read_mesh, write_mesh


def entries(scale: int, folder: Path) -> Iterator[Entry]:
    ring = trimesh.creation.torus(1, 0.3, major_sections=70 * scale, minor_sections=100)
    vertices, faces = torch.tensor(ring.vertices).float(), torch.tensor(ring.faces)
    mesh, size = mesh_graph(vertices, faces), f"{len(vertices):,} vertices"

    peer = partial(FaceToEdge(False), mesh)
    yield "MeshToGraph", size, partial(MeshToGraph(), mesh), "PyG's FaceToEdge", peer
    floor = partial(reverse_cuthill_mckee, to_scipy_sparse_matrix(mesh.edge_index).tocsr())
    yield "ReorderNodes", size, partial(ReorderNodes("rcm"), mesh), "SciPy's order alone", floor
    peer = partial(get_mesh_laplacian, vertices, faces.T)
    yield "cotangent_laplacian", size, partial(cotangent_laplacian, vertices, faces), "PyG", peer
    peer = partial(trimesh.smoothing.filter_taubin, ring.copy(), iterations=20)
    yield "taubin_smooth", size, partial(taubin_smooth, vertices, faces), "trimesh", peer
    floor = partial(mesh_edges, faces, len(vertices))
    yield "decimate", size, partial(decimate, vertices, faces, 500), "its edges alone", floor
    call = partial(rasterize, 190 * vertices + 256, faces, vertices, 512, 512)
    yield "rasterize", size, call, "gathering corners", lambda: vertices[faces]

    body, turns = Body.default(), 0.2 * torch.randn(8 * scale, 31, 3)
    floor = partial(torch.mm, torch.ones(12 * len(turns), 31), body.rig.skinning.T)
    yield "Body.pose", f"{len(turns)} poses", partial(body.pose, turns), "its product", floor

    for kind in ("obj", "ply", "glb"):
        path, peer = folder / f"mesh.{kind}", partial(ring.export, folder / f"theirs.{kind}")
        yield f"write_mesh, {kind}", size, partial(write_mesh, path, mesh), "trimesh", peer
        peer = partial(trimesh.load, path, process=False)
        yield f"read_mesh, {kind}", size, partial(read_mesh, path), "trimesh, no edges", peer
