"""What SGATNet and SemGCN have in common."""

import pytest
import torch
from torch_geometric.data import Batch, Data

from meshgraph.graphs import Skeleton
from meshgraph.models import SemGCN, SGATNet
from tests.reference import assert_all_close, randomize, with_gradients

H36M = Skeleton.named("h36m16")


def small_sgat(graph):
    return SGATNet(graph, channels=16, reduction=4)


def small_semgcn(graph):
    return SemGCN(graph, channels=16, blocks=1, non_local=True)


pytestmark = pytest.mark.parametrize("build", [small_sgat, small_semgcn])


def test_a_pyg_batch_equals_a_dense_one(build):
    net = randomize(build(H36M))
    x = torch.randn(3, 16, 2)
    batch = Batch.from_data_list([Data(x=sample, edge_index=H36M.edge_index) for sample in x])
    assert_all_close([net(batch.x, batch.edge_index).view(3, 16, 3)], [net(x)])


def test_learns_on_a_whole_mesh(build, body):
    mesh = body.mesh()
    net = build(mesh)
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    losses = []
    saved_sizes = []

    def note_size(tensor):
        saved_sizes.append(tensor.numel())
        return tensor

    for _ in range(12):
        optimizer.zero_grad()
        with torch.autograd.graph.saved_tensors_hooks(note_size, lambda tensor: tensor):
            loss = (net(mesh.pos[:, :2]) - mesh.pos).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss)

    assert losses[-1] < 0.5 * losses[0]
    assert max(saved_sizes) < 200 * mesh.num_nodes


def test_compile_export_and_autocast(build):
    net = randomize(build(H36M))
    x = torch.randn(3, 16, 2, requires_grad=True)

    compiled = torch.compile(net, fullgraph=True, backend="aot_eager")
    assert_all_close(with_gradients(compiled(x), [x]), with_gradients(net(x), [x]))

    exported = torch.export.export(net.eval(), (x,)).module()
    assert_all_close([exported(x)], [net(x)])

    with torch.autocast("cpu", torch.bfloat16):
        low_precision = net(x)
    assert_all_close([low_precision], [net(x)], torch.bfloat16)
