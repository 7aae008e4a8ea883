import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch

from meshgraph.geometry import decimate


def to_sparse(matrix):
    return scipy.sparse.csc_matrix(matrix.double().numpy())


def write_levels(path, body, counts):
    """Writes a file like GraphCMR's, and returns the coarsest level's vertices and faces."""
    vertices, faces = body.vertices, body.faces
    arrays = {"D": [], "U": [], "F": [faces.numpy().astype(np.uint32)]}
    for count in counts:
        level = decimate(vertices, faces, count)
        row_sums = torch.empty(len(vertices), 1).uniform_(0.83, 1.05)  # as in the real file
        vertices, faces = level.down(vertices), level.faces

        arrays["D"].append(to_sparse(level.down.to_dense()))
        arrays["U"].append(to_sparse(level.up.to_dense() * row_sums))
        arrays["F"].append(faces.numpy().astype(np.uint32))

    arrays["M"] = [nx.Graph()]  # the real file's M also names classes that cannot be loaded
    np.savez(path, **{key: np.fromiter(items, object) for key, items in arrays.items()})
    return vertices, faces


def test_levels_are_taken_from_the_file(body, tmp_path):
    fine = body.coarsen(900)
    path = tmp_path / "mesh_downsampling.npz"
    vertices, faces = write_levels(path, fine, counts=(400, 150))

    coarse = fine.coarsen(150, path)
    assert torch.equal(coarse.vertices, vertices)
    assert torch.equal(coarse.faces, faces)
    assert coarse.attention_graph().num_nodes == 14 + 150

    torch.testing.assert_close(coarse.up.to_dense().sum(1), torch.ones(900))
    assert (coarse.up @ coarse.vertices - fine.vertices).norm(dim=1).mean() < 0.02

    in_two_steps = fine.coarsen(400, path).coarsen(150, path)
    assert torch.equal(in_two_steps.vertices, vertices)

    with pytest.raises(ValueError, match=r"\[900, 400, 150\]"):
        fine.coarsen(151, path)
