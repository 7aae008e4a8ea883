"""Transforms, geometry and mesh files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
import trimesh
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch_geometric.transforms import FaceToEdge
from torch_geometric.utils import get_mesh_laplacian, to_scipy_sparse_matrix

from benchmarks.survey.entry import Entry
from meshgraph.geometry import cotangent_laplacian, decimate, mesh_edges, taubin_smooth
from meshgraph.geometry.raster import rasterize
from meshgraph.graphs import Body, MeshToGraph, ReorderNodes, mesh_graph
from meshgraph.io import read_mesh, write_mesh


def entries(scale: int, folder: Path) -> Iterator[Entry]:
    torus = trimesh.creation.torus(1, 0.3, major_sections=70 * scale, minor_sections=100)
    vertices = torch.tensor(torus.vertices).float()
    faces = torch.tensor(torus.faces)
    mesh = mesh_graph(vertices, faces)
    size = f"{len(vertices):,} vertices"

    yield Entry(
        name="MeshToGraph",
        size=size,
        call=partial(MeshToGraph(), mesh),
        baseline_name="PyG's FaceToEdge",
        baseline=partial(FaceToEdge(remove_faces=False), mesh),
    )
    yield Entry(
        name="ReorderNodes",
        size=size,
        call=partial(ReorderNodes("rcm"), mesh),
        baseline_name="SciPy's order alone",
        baseline=partial(reverse_cuthill_mckee, to_scipy_sparse_matrix(mesh.edge_index).tocsr()),
    )
    yield Entry(
        name="cotangent_laplacian",
        size=size,
        call=partial(cotangent_laplacian, vertices, faces),
        baseline_name="PyG",
        baseline=partial(get_mesh_laplacian, vertices, faces.T),
    )
    yield Entry(
        name="taubin_smooth",
        size=size,
        call=partial(taubin_smooth, vertices, faces),
        baseline_name="trimesh",
        baseline=partial(trimesh.smoothing.filter_taubin, torus.copy(), iterations=20),
    )
    yield Entry(
        name="decimate",
        size=size,
        call=partial(decimate, vertices, faces, 500),
        baseline_name="its edges alone",
        baseline=partial(mesh_edges, faces, len(vertices)),
    )
    yield Entry(
        name="rasterize",
        size=size,
        call=partial(rasterize, 190 * vertices + 256, faces, vertices, height=512, width=512),
        baseline_name="gathering corners",
        baseline=lambda: vertices[faces],
    )

    body = Body.default()
    rotations = 0.2 * torch.randn(8 * scale, 31, 3)
    yield Entry(
        name="Body.pose",
        size=f"{len(rotations)} poses",
        call=partial(body.pose, rotations),
        baseline_name="its product",
        baseline=partial(torch.mm, torch.ones(12 * len(rotations), 31), body.rig.skinning.T),
    )

    for kind in ("obj", "ply", "glb"):
        path = folder / f"mesh.{kind}"
        yield Entry(
            name=f"write_mesh, {kind}",
            size=size,
            call=partial(write_mesh, path, mesh),
            baseline_name="trimesh",
            baseline=partial(torus.export, folder / f"theirs.{kind}"),
        )
        yield Entry(
            name=f"read_mesh, {kind}",
            size=size,
            call=partial(read_mesh, path),
            baseline_name="trimesh, no edges",
            baseline=partial(trimesh.load, path, process=False),
        )
