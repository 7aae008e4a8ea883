import torch

from meshgraph.geometry import vertex_normals
from tests.geometry.meshes import MESHES


def test_the_normals_of_a_tiny_sphere_point_outwards():
    vertices, faces = MESHES["sphere"]
    directions = vertices.float()
    normals = vertex_normals(1e-5 * directions, faces)
    torch.testing.assert_close(normals, directions, atol=0.03, rtol=0)
