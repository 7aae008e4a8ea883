import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import FaceToEdge

from meshgraph.graphs import MeshToGraph, ReorderNodes
from tests.reference import random_edges


def num_blocks(graph):
    """How many 16 x 16 blocks of the adjacency matrix have an edge."""
    return (graph.edge_index // 16).unique(dim=1).shape[1]


def test_mesh_to_graph_adds_pygs_edges_and_keeps_the_faces(body):
    mesh = Data(pos=body.vertices, face=body.faces.T)
    graph = MeshToGraph()(mesh)
    assert "edge_index" not in mesh
    assert "face" in graph
    assert torch.equal(graph.edge_index.flip(0), FaceToEdge()(mesh).edge_index)


def test_mesh_to_graph_refuses_quads():
    quad = Data(pos=torch.zeros(4, 3), face=torch.arange(4).view(4, 1))
    with pytest.raises(ValueError, match="triangles"):
        MeshToGraph()(quad)


@pytest.mark.parametrize("method", ["amd", "rcm"])
def test_reordering_keeps_the_graph(body, method):
    mesh = body.coarsen(1723).mesh()
    mesh.edge_attr = torch.randn(mesh.num_edges)
    mesh.labels = list(range(mesh.num_nodes))
    original = mesh.clone()

    # Twice, since node_index must still lead back to the first order.
    ordered = ReorderNodes(method)(ReorderNodes("rcm")(mesh))
    assert torch.equal(mesh.pos, original.pos)
    assert torch.equal(mesh.edge_index, original.edge_index)

    assert torch.equal(ordered.pos[ordered.edge_index], mesh.pos[mesh.edge_index])
    assert torch.equal(ordered.pos[ordered.face], mesh.pos[mesh.face])
    assert torch.equal(ordered.edge_attr, mesh.edge_attr)
    assert ordered.labels == ordered.node_index.tolist()
    assert num_blocks(ordered) < num_blocks(mesh)

    batch = Batch.from_data_list([ordered, ordered])
    assert torch.equal(batch.pos[batch.node_index.argsort()], mesh.pos.repeat(2, 1))


def test_amd_refuses_a_graph_that_it_would_take_hours_on():
    graph = Data(edge_index=random_edges(50_000, 50_000, 300_000), num_nodes=50_000)
    with pytest.raises(ValueError, match="mesh-like"):
        ReorderNodes("amd")(graph)
