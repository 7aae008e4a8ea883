"""Small float64 meshes, each as its vertices and faces."""

import torch
import trimesh


def from_trimesh(mesh):
    return torch.tensor(mesh.vertices), torch.tensor(mesh.faces)


def sheet(side=12):
    """A flat square with a border."""
    grid = torch.arange(side * side).view(side, side)
    vertices = torch.stack([grid // side, grid % side, torch.zeros_like(grid)], -1)

    # The corners of each cell, in winding order.
    a = grid[:-1, :-1].flatten()
    b = grid[1:, :-1].flatten()
    c = grid[1:, 1:].flatten()
    d = grid[:-1, 1:].flatten()
    faces = torch.cat([torch.stack([a, b, c], 1), torch.stack([a, c, d], 1)])
    return vertices.view(-1, 3).double(), faces


MESHES = {
    "sphere": from_trimesh(trimesh.creation.icosphere(2)),
    "torus": from_trimesh(trimesh.creation.torus(2, 1, major_sections=16, minor_sections=10)),
    "sheet": sheet(),
}
