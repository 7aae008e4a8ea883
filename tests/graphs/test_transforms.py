import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import FaceToEdge

from meshgraph.graphs import MeshToGraph, ReorderNodes
from tests.reference import random_edges


def test_mesh_to_graph(body):
    mesh = Data(pos=body.vertices, face=body.faces.T)
    graph = MeshToGraph()(mesh)
    assert "edge_index" not in mesh and "face" in graph
    assert torch.equal(graph.edge_index.flip(0), FaceToEdge()(mesh).edge_index)
    with pytest.raises(ValueError, match="triangles"):
        MeshToGraph()(Data(pos=torch.zeros(4, 3), face=torch.arange(4).view(4, 1)))


@pytest.mark.parametrize("method", ["amd", "rcm"])
def test_reordering_keeps_the_graph(body, method):
    mesh = body.coarsen(1723).mesh()
    mesh.edge_attr, mesh.labels = torch.randn(mesh.num_edges), list(range(1723))
    original, ordered = mesh.clone(), ReorderNodes(method)(ReorderNodes("rcm")(mesh))
    assert torch.equal(mesh.pos, original.pos) and torch.equal(mesh.edge_index, original.edge_index)
    for key in ("edge_index", "face"):
        assert torch.equal(ordered.pos[ordered[key]], mesh.pos[mesh[key]])
    assert (
        torch.equal(ordered.edge_attr, mesh.edge_attr)
        and ordered.labels == ordered.node_index.tolist()
    )
    batch = Batch.from_data_list([ordered, ordered])
    assert torch.equal(batch.pos[batch.node_index.argsort()], mesh.pos.repeat(2, 1))
    before, after = ((graph.edge_index // 16).unique(dim=1).shape[1] for graph in (mesh, ordered))
    assert after < before


def test_amd_refuses_a_graph_that_it_would_take_hours_on():
    with pytest.raises(ValueError, match="mesh-like"):
        ReorderNodes("amd")(
            Data(edge_index=random_edges(50_000, 50_000, 300_000), num_nodes=50_000)
        )
