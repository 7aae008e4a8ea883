import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.geometry import decimate
from tests.geometry.meshes import MESHES


@given(
    name=st.sampled_from(list(MESHES)),
    count=st.integers(12, 144),
    scale=st.sampled_from([1e-3, 1.0, 1e3]),
)
def test_decimation_keeps_the_topology(name, count, scale):
    vertices, faces = MESHES[name]
    vertices = scale * (vertices + 100)
    level = decimate(vertices, faces, count)

    fine = trimesh.Trimesh(vertices, faces, process=False)
    coarse = trimesh.Trimesh(level.down(vertices), level.faces, process=False)
    assert len(coarse.vertices) == count == len(level.faces.unique())
    assert coarse.euler_number == fine.euler_number
    assert coarse.is_watertight == fine.is_watertight
    assert coarse.is_winding_consistent
    if name == "sheet":  # no fold, and the border stays
        assert coarse.area == pytest.approx(fine.area)

    up = level.up.to_dense()
    torch.testing.assert_close(up.sum(1), torch.ones(len(up)).double())
    torch.testing.assert_close(level.down @ up, torch.eye(count).double())
    torch.testing.assert_close(level.up.pull_back(vertices.T), vertices.T @ up)


@given(seed=st.integers(0, 999))
def test_decimation_survives_triangle_soup(seed):
    torch.manual_seed(seed)
    vertices = torch.randint(3, (30, 3)).float()
    faces = torch.randint(28, (25, 3))
    level = decimate(vertices, faces, 26)

    assert level.down(vertices).shape == (26, 3)
    assert level.faces.max() < 26
    torch.testing.assert_close(level.up(torch.ones(26, 1)), torch.ones(30, 1))


@pytest.mark.parametrize(
    ("count", "message"), [(3, "need 4"), (0, "between 1 and 162"), (163, "between 1 and 162")]
)
def test_impossible_counts_are_named(count, message):
    with pytest.raises(ValueError, match=message):
        decimate(*MESHES["sphere"], count)


def test_bad_meshes_are_named():
    vertices, faces = MESHES["sphere"]
    with pytest.raises(IndexError, match="vertex 161"):
        decimate(vertices[:-1], faces, 20)
    with pytest.raises(ValueError, match="finite"):
        decimate(vertices / 0, faces, 20)
