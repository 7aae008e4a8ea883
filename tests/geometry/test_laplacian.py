import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.utils import get_mesh_laplacian, to_dense_adj

from meshgraph.geometry import cotangent_laplacian, mesh_edges, taubin_smooth
from tests.geometry.meshes import MESHES, from_trimesh, sheet


def to_matrix(edge_index, entries):
    return to_dense_adj(edge_index, edge_attr=entries)[0]


def laplacian_matrix(vertices, faces):
    return to_matrix(*cotangent_laplacian(vertices, faces))


def noisy_spheres():
    """Vertices ``[2, 642, 3]`` near the unit sphere, and their faces."""
    vertices, faces = from_trimesh(trimesh.creation.icosphere(3))
    return vertices + 0.02 * torch.randn(2, *vertices.shape), faces


def with_isolated_vertex(vertices):
    return torch.cat([vertices, torch.full((len(vertices), 1, 3), 9.0)], dim=1)


@given(name=st.sampled_from(list(MESHES)), seed=st.integers(0, 99))
def test_laplacian_agrees_with_pyg_at_any_scale(name, seed):
    torch.manual_seed(seed)
    vertices, faces = MESHES[name]
    vertices = vertices + 0.02 * torch.randn_like(vertices)

    expected = to_matrix(*get_mesh_laplacian(vertices, faces.T))
    torch.testing.assert_close(laplacian_matrix(vertices, faces), expected)

    at_two_scales = torch.stack([vertices, 1e-4 * vertices])
    _, weights = cotangent_laplacian(at_two_scales, faces)
    full_size, tiny = weights
    torch.testing.assert_close(full_size, tiny)


def test_laplacian_ignores_faces_without_area():
    vertices, faces = sheet()
    vertices.requires_grad_()
    degenerate = torch.tensor([[0, 1, 2], [5, 5, 6]])

    matrix = laplacian_matrix(vertices, torch.cat([faces, degenerate]))
    torch.testing.assert_close(matrix, laplacian_matrix(vertices, faces))

    (gradient,) = torch.autograd.grad(matrix.square().sum(), vertices)
    assert gradient.isfinite().all()


def test_taubin_removes_noise_and_keeps_volume():
    spheres, faces = noisy_spheres()
    noisy = with_isolated_vertex(spheres)
    smooth = taubin_smooth(noisy, faces)

    radii = smooth[:, :-1].norm(dim=-1)
    assert radii.std() < 0.5 * spheres.norm(dim=-1).std()
    assert abs(radii.mean() - 1) < 0.01
    assert torch.equal(smooth[:, -1], noisy[:, -1])  # the isolated vertex stays


def test_taubin_agrees_with_the_dense_formula():
    (vertices, _), faces = noisy_spheres()
    adjacency = to_dense_adj(mesh_edges(faces, len(vertices)))[0].double()
    to_mean = adjacency / adjacency.sum(1, keepdim=True) - torch.eye(len(vertices))

    shrunk = vertices + 0.5 * to_mean @ vertices
    inflated = shrunk - 0.53 * to_mean @ shrunk
    torch.testing.assert_close(taubin_smooth(vertices, faces, iterations=1), inflated)


def test_taubin_has_the_right_gradient():
    spheres, faces = noisy_spheres()
    noisy = with_isolated_vertex(spheres).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: taubin_smooth(x, faces, iterations=2), [noisy], fast_mode=True
    )


def test_taubin_works_inside_function_transforms():
    vertices, faces = MESHES["sphere"]
    pyg_face = faces.T.contiguous()

    def loss(x):
        # Transposing in here makes the faces a tensor that the transform wraps.
        return taubin_smooth(x, pyg_face.T, iterations=2).square().sum()

    x = vertices.clone().requires_grad_()
    (expected,) = torch.autograd.grad(loss(x), x)
    torch.testing.assert_close(torch.func.grad(loss)(vertices), expected)


def test_taubin_names_transposed_faces():
    vertices, faces = MESHES["sphere"]
    with pytest.raises(ValueError, match="transpose"):
        taubin_smooth(vertices, faces.T)
