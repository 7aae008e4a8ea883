import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch_geometric.data import Batch, Data

from benchmarks.dense_sgat import DenseSGATNet
from meshgraph.graphs import Skeleton
from meshgraph.models import SemGCN, SGATNet
from meshgraph.models.lifting import sgat_inference
from meshgraph.models.lifting.semgcn import rectified_mix
from meshgraph.nn import SemanticGraphConv
from meshgraph.nn.fusion.normalization import normalize_and_activate
from tests.reference import assert_all_close, randomize, with_gradients

H36M = Skeleton.named("h36m16")
SMALL = {
    "sgat": lambda graph: SGATNet(graph, channels=16, reduction=4),
    "semgcn": lambda graph: SemGCN(graph, channels=16, blocks=1, non_local=True),
}


@pytest.mark.parametrize(
    ("kind", "options", "count"),
    [
        (SGATNet, {}, 184_836),
        (SGATNet, {"gate": False}, 163_858),
        (SemGCN, {}, 267_343),
        (SemGCN, {"non_local": True}, 434_703),
    ],
)
def test_published_sizes(kind, options, count):
    assert sum(p.numel() for p in kind(H36M, **options).parameters()) == count


@pytest.mark.parametrize("training", [True, False])
def test_sgat_equals_the_dense_network(training):
    net = randomize(SGATNet(H36M, channels=40)).double().train(training)
    dense = DenseSGATNet(copy.deepcopy(net), "bmm")
    x = torch.randn(9, 16, 2, dtype=torch.float64, requires_grad=True)
    found = with_gradients(net(x), [x, *net.parameters()])
    expected = with_gradients(dense(x), [x, *dense.parameters()])
    assert_all_close([*found, *net.buffers()], [*expected, *dense.buffers()], torch.float64)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.PReLU])
@pytest.mark.parametrize("training", [True, False])
def test_fused_normalization(activation, training):
    fused = randomize(nn.Sequential(nn.BatchNorm1d(37), activation())).train(training)
    stock = copy.deepcopy(fused).double()
    x = (3 + torch.randn(301, 37)).requires_grad_()
    found = with_gradients(normalize_and_activate(x, *fused), [x, *fused.parameters()])
    expected = with_gradients(stock(x.double()), [x, *stock.parameters()])
    assert_all_close([*found, *fused.buffers()], [*expected, *stock.buffers()])
    assert torch.autograd.gradgradcheck(
        lambda x: normalize_and_activate(x, *stock), [x[:5].double()], fast_mode=True
    )


@pytest.mark.parametrize("name", SMALL)
def test_a_pyg_batch_equals_a_dense_one(name):
    net, x = randomize(SMALL[name](H36M)), torch.randn(3, 16, 2)
    batch = Batch.from_data_list([Data(x=sample, edge_index=H36M.edge_index) for sample in x])
    assert_all_close([net(batch.x, batch.edge_index).view(3, 16, 3)], [net(x)])


@pytest.mark.parametrize("name", SMALL)
def test_learns_on_a_whole_mesh(name, body):
    mesh = body.mesh()
    net, saved, losses = SMALL[name](mesh), [], []
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    for _ in range(12):
        optimizer.zero_grad()
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: saved.append(t.numel()) or t, lambda t: t
        ):
            losses.append((net(mesh.pos[:, :2]) - mesh.pos).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.5 * losses[0]
    assert max(saved) < 200 * mesh.num_nodes


@pytest.mark.parametrize("name", SMALL)
def test_compile_export_and_autocast(name):
    net, x = randomize(SMALL[name](H36M)), torch.randn(3, 16, 2, requires_grad=True)
    compiled = torch.compile(net, fullgraph=True, backend="aot_eager")
    assert_all_close(with_gradients(compiled(x), [x]), with_gradients(net(x), [x]))
    assert_all_close([torch.export.export(net.eval(), (x,)).module()(x)], [net(x)])
    with torch.autocast("cpu", torch.bfloat16):
        low = net(x)
    assert_all_close([low], [net(x)], torch.bfloat16)


def test_sorted_non_local_sum():
    args = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in ((2, 50, 1), (2, 300, 1), (2, 300, 4))
    ]
    expected = (args[0] + args[1].mT).relu() @ args[2]
    assert_all_close(
        with_gradients(rectified_mix(*args), args), with_gradients(expected, args), torch.float64
    )


def assert_inference_is_right(net, x):
    expected = net(x)  # with gradients on, the layers run
    with torch.no_grad():
        assert_all_close([net(x)], [expected])


@pytest.mark.parametrize(
    ("skeleton", "options", "batch"),
    [
        ("h36m16", {}, (1,)),
        ("h36m17", {"channels": 70, "gate": False, "blocks": 3}, (2, 31)),
        ("coco17", {"channels": 200, "in_channels": 67, "out_channels": 65, "blocks": 1}, ()),
    ],
)
def test_one_kernel_equals_the_layers(skeleton, options, batch):
    net = randomize(SGATNet(skeleton, **options)).eval()
    assert_inference_is_right(
        net, torch.randn(*batch, len(net.skeleton), options.get("in_channels", 2))
    )
    assert sgat_inference._plans[net].program is not None


@pytest.mark.parametrize(
    "edit",
    [
        randomize,
        lambda net: net.input.conv.logits.data.normal_(),
        lambda net: net.load_state_dict(randomize(copy.deepcopy(net)).state_dict(), assign=True),
        lambda net: setattr(net, "output", SemanticGraphConv(16, 5, H36M.edge_index).eval()),
        lambda net: setattr(net.input, "activation", nn.Tanh().eval()),
        lambda net: setattr(net.input.norm, "eps", 0.5),
        lambda net: setattr(net.blocks[0], "gate", None),
        lambda net: net.blocks.pop(1),
        lambda net: net.input.norm.train(),
        lambda net: net.blocks[0].register_forward_hook(lambda module, args, out: 2 * out),
        lambda net: net.output.register_message_forward_hook(lambda module, args, out: 2 * out),
        lambda net: nn.utils.parametrizations.weight_norm(net.output),
    ],
)
def test_one_kernel_follows_edits_to_the_model(edit):
    net, x = randomize(SMALL["sgat"](H36M)).eval(), torch.randn(4, 16, 2)
    assert_inference_is_right(net, x)
    edit(net)
    assert_inference_is_right(net, x)


def test_inference_keeps_no_model_alive():
    net = SMALL["sgat"](H36M).eval()
    assert_inference_is_right(net, torch.randn(1, 16, 2))
    alive = weakref.ref(net)
    del net
    gc.collect()
    assert alive() is None
