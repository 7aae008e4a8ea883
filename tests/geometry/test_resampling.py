import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.utils import get_mesh_laplacian, to_dense_adj

from meshgraph.geometry import (
    cotangent_laplacian,
    decimate,
    mesh_edges,
    taubin_smooth,
    vertex_normals,
)


def tensors(mesh):
    return torch.tensor(mesh.vertices), torch.tensor(mesh.faces)


def sheet(side=12):
    """A flat square with a border."""
    grid = torch.arange(side * side).view(side, side)
    a, b, c, d = (
        part.flatten() for part in (grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:])
    )
    points = torch.stack([grid // side, grid % side, 0 * grid], -1).view(-1, 3).double()
    return points, torch.cat([torch.stack([a, b, c], 1), torch.stack([a, c, d], 1)])


SHAPES = {
    "sphere": tensors(trimesh.creation.icosphere(2)),
    "torus": tensors(trimesh.creation.torus(2, 1, 16, 10)),
    "sheet": sheet(),
}


def laplacian_matrix(vertices, faces):
    index, entries = cotangent_laplacian(vertices, faces)
    return to_dense_adj(index, edge_attr=entries)[0]


@given(st.sampled_from(list(SHAPES)), st.integers(0, 99))
def test_laplacian_agrees_with_pyg(name, seed):
    torch.manual_seed(seed)
    vertices, faces = SHAPES[name]
    vertices = vertices + 0.02 * torch.randn_like(vertices)
    index, entries = get_mesh_laplacian(vertices, faces.T)
    torch.testing.assert_close(
        laplacian_matrix(vertices, faces), to_dense_adj(index, edge_attr=entries)[0]
    )
    scaled = cotangent_laplacian(torch.stack([vertices, 1e-4 * vertices]), faces)[1]
    torch.testing.assert_close(scaled[0], scaled[1])


def test_laplacian_ignores_flat_faces():
    vertices, faces = sheet()
    with_flat = torch.cat([faces, torch.tensor([[0, 1, 2], [5, 5, 6]])])
    matrix = laplacian_matrix(vertices.requires_grad_(), with_flat)
    torch.testing.assert_close(matrix, laplacian_matrix(vertices, faces))
    assert torch.autograd.grad(matrix.square().sum(), vertices)[0].isfinite().all()


def test_taubin_removes_noise_and_keeps_volume():
    vertices, faces = tensors(trimesh.creation.icosphere(3))
    noisy = torch.cat(
        [vertices + 0.02 * torch.randn(2, *vertices.shape), torch.full((2, 1, 3), 9.0)], 1
    )
    smooth = taubin_smooth(noisy, faces)
    radii = smooth[:, :-1].norm(dim=-1)
    assert radii.std() < 0.5 * noisy[:, :-1].norm(dim=-1).std() and abs(radii.mean() - 1) < 0.01
    assert torch.equal(smooth[:, -1], noisy[:, -1])  # the vertex with no face
    adjacency = to_dense_adj(mesh_edges(faces, 642))[0].double()
    step = adjacency / adjacency.sum(1, keepdim=True) - torch.eye(642)
    once = noisy[0, :-1] + 0.5 * step @ noisy[0, :-1]
    torch.testing.assert_close(taubin_smooth(noisy[0, :-1], faces, 1), once - 0.53 * step @ once)
    assert torch.autograd.gradcheck(
        lambda x: taubin_smooth(x, faces, 2), [noisy.requires_grad_()], fast_mode=True
    )


def test_taubin_works_inside_function_transforms():
    vertices, faces = SHAPES["sphere"]
    face = faces.T.contiguous()

    def size(x):
        return taubin_smooth(x, face.T, 2).square().sum()

    x = vertices.clone().requires_grad_()
    torch.testing.assert_close(torch.func.grad(size)(vertices), torch.autograd.grad(size(x), x)[0])


def test_normals_of_a_sphere():
    vertices, faces = SHAPES["sphere"]
    torch.testing.assert_close(
        vertex_normals(1e-5 * vertices.float(), faces), vertices.float(), atol=0.03, rtol=0
    )


@given(st.sampled_from(list(SHAPES)), st.integers(12, 144), st.sampled_from([1e-3, 1.0, 1e3]))
def test_decimation_keeps_the_topology(name, count, scale):
    vertices, faces = SHAPES[name]
    vertices = scale * (vertices + 100)
    level = decimate(vertices, faces, count)
    fine, coarse = (
        trimesh.Trimesh(v, f, process=False)
        for v, f in ((vertices, faces), (level.down(vertices), level.faces))
    )
    assert len(coarse.vertices) == count == len(level.faces.unique())
    assert (coarse.euler_number, coarse.is_watertight) == (fine.euler_number, fine.is_watertight)
    assert coarse.is_winding_consistent
    up = level.up.to_dense()
    torch.testing.assert_close(up.sum(1), torch.ones(len(up)).double())
    torch.testing.assert_close(level.down @ up, torch.eye(count).double())
    torch.testing.assert_close(level.up.pull_back(vertices.T), vertices.T @ up)
    if name == "sheet":  # no fold, and the border stays
        assert coarse.area == pytest.approx(fine.area)


@given(st.integers(0, 999))
def test_decimation_survives_triangle_soup(seed):
    torch.manual_seed(seed)
    vertices, faces = torch.randint(3, (30, 3)).float(), torch.randint(28, (25, 3))
    level = decimate(vertices, faces, 26)
    assert level.down(vertices).shape == (26, 3) and level.faces.max() < 26
    torch.testing.assert_close(level.up(torch.ones(26, 1)), torch.ones(30, 1))


@pytest.mark.parametrize(
    ("count", "message"), [(3, "need 4"), (0, "between 1 and 162"), (163, "between 1 and 162")]
)
def test_impossible_counts(count, message):
    with pytest.raises(ValueError, match=message):
        decimate(*SHAPES["sphere"], count)


def test_bad_meshes_are_named():
    vertices, faces = SHAPES["sphere"]
    with pytest.raises(ValueError, match="transpose"):
        taubin_smooth(vertices, faces.T)
    with pytest.raises(IndexError, match="vertex 161"):
        decimate(vertices[:-1], faces, 20)
    with pytest.raises(ValueError, match="finite"):
        decimate(vertices / 0, faces, 20)
