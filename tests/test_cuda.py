"""Layers, models and library calls on a real GPU, against PyG or the CPU in float64."""

import copy

import pytest
import torch
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv

import meshgraph
from meshgraph.models import SGATNet
from meshgraph.nn import BodySparseAttention, DeformableMeshAttention, accelerate
from meshgraph.ops import AttentionPattern
from tests.cuda_graphs import record
from tests.reference import assert_all_close, random_edges, randomize, with_gradients

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
every_kind = pytest.mark.parametrize("kind", [GATConv, GATv2Conv, TransformerConv])
every_flow = pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
NODES = 500
NUM_EDGES = 4000


def edges_with_hubs():
    edges = random_edges(NODES, NODES, NUM_EDGES)
    edges[0, :300] = torch.randint(NODES, ())
    edges[1, 300:700] = torch.randint(NODES, ())
    return edges.cuda()


def features(*shape):
    return torch.randn(shape, device="cuda", requires_grad=True)


def results(layer, x, *args):
    """The layer's output, and the gradients of its input and its parameters."""
    return with_gradients(layer(x, *args), [x, *layer.parameters()])


def exact_results(layer, x, *args, device="cuda"):
    """The :func:`results` of a copy in float64."""

    def convert(argument):
        if isinstance(argument, list):
            return [convert(tensor) for tensor in argument]
        dtype = torch.float64 if argument.is_floating_point() else argument.dtype
        return argument.to(device, dtype)

    twin = copy.deepcopy(layer).to(device, torch.float64)
    return results(twin, convert(x.detach()).requires_grad_(), *map(convert, args))


def assert_close_together(found, expected):
    """Some gradients are sums that cancel to nothing, so parameters are judged as one."""

    def joined(out, grad_x, *parameter_grads):
        return out, grad_x, torch.cat([grad.flatten() for grad in parameter_grads])

    assert_all_close(joined(*found), joined(*expected))


@every_kind
@pytest.mark.parametrize(
    "options",
    [
        {"out_channels": 32, "heads": 4},
        {"out_channels": 7, "heads": 3, "concat": False, "edge_dim": 3},
        {"out_channels": 200, "flow": "target_to_source"},
    ],
    ids=["usual", "odd", "wide"],
)
def test_accelerated_layers_equal_pyg(kind, options):
    stock = randomize(kind(16, **options)).cuda()
    args = [features(NODES, 16), edges_with_hubs()]
    if "edge_dim" in options:
        args.append(torch.randn(NUM_EDGES, 3, device="cuda"))
    found = results(accelerate(stock, verbose=False), *args)
    assert_close_together(found, exact_results(stock, *args))


@every_kind
def test_autocast(kind):
    stock = kind(16, 32, heads=4).cuda()
    args = [features(NODES, 16), edges_with_hubs()]
    with torch.autocast("cuda", torch.bfloat16):
        out = accelerate(stock, verbose=False)(*args)
    exact_out, *_ = exact_results(stock, *args)
    assert_all_close([out], [exact_out], torch.bfloat16)


@every_kind
def test_inductor(kind):
    stock = kind(16, 32, heads=4).cuda()
    args = [features(NODES, 16), edges_with_hubs()]
    compiled = torch.compile(accelerate(stock, verbose=False))
    assert_close_together(results(compiled, *args), exact_results(stock, *args))


@every_kind
@every_flow
def test_later_steps_never_wait_for_the_device(kind, flow):
    layer = accelerate(kind(16, 32, heads=4, flow=flow), verbose=False).cuda()
    args = [features(NODES, 16), edges_with_hubs()]
    layer(*args).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        layer(*args).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def captured(layer, x, graph):
    """A CUDA graph of a forward and backward pass, and the tensors that it writes."""

    def step():
        out = layer(x, graph)
        return [out.detach(), *torch.autograd.grad(out.square().sum(), x)]

    return record(step)


def assert_replays(recording, outputs, stock, x, edges):
    recording.replay()
    x = x.detach().double().requires_grad_()
    out = copy.deepcopy(stock).double()(x, edges)
    assert_all_close(outputs, [out, *torch.autograd.grad(out.square().sum(), x)])


@every_kind
@every_flow
def test_a_cuda_graph_follows_new_edges(kind, flow):
    options = {} if kind is TransformerConv else {"add_self_loops": False}
    stock = kind(16, 32, heads=4, flow=flow, **options).cuda()
    layer = accelerate(stock, verbose=False)
    x = features(NODES, 16)
    edges = edges_with_hubs()
    recording, outputs = captured(layer, x, edges)
    for _ in range(2):
        edges.copy_(edges_with_hubs())
        assert_replays(recording, outputs, stock, x, edges)


@every_flow
def test_a_cuda_graph_adds_self_loops_to_a_pattern_only(flow):
    stock = GATConv(16, 32, heads=4, flow=flow).cuda()
    layer = accelerate(stock, verbose=False)
    x = features(NODES, 16)
    edges = edges_with_hubs()
    pattern = AttentionPattern(edges, NODES)
    assert_replays(*captured(layer, x, pattern), stock, x, edges)
    with pytest.raises(ValueError, match="Pass an AttentionPattern"):
        captured(layer, x, edges)


@pytest.mark.parametrize("backend", ["auto", "block"])
def test_body_attention(body, backend):
    graph = body.coarsen(1723).attention_graph()
    layer = randomize(BodySparseAttention(64, heads=2)).cuda()
    args = [features(3, graph.num_nodes, 64), graph.edge_index.cuda()]
    expected = exact_results(layer, *args, device="cpu")
    layer.backend = backend
    assert_close_together(results(layer, *args), expected)


def test_deformable_layer():
    layer = randomize(DeformableMeshAttention(32, heads=2, levels=2)).cuda()
    maps = [torch.randn(2, 32, *size, device="cuda") for size in [(9, 7), (1, 1)]]
    args = [features(2, 30, 32), torch.rand(2, 30, 2, device="cuda"), maps]
    assert_close_together(results(layer, *args), exact_results(layer, *args, device="cpu"))


def test_sgat_net():
    net = randomize(SGATNet("h36m16", channels=16)).cuda().eval()
    x = features(4, 16, 2)
    assert_close_together(results(net, x), exact_results(net, x, device="cpu"))


def test_the_bundled_lifter():
    from meshgraph.pipelines.lifting import load_lifter

    keypoints = 200 * torch.rand(5, 17, 2)
    found = meshgraph.lift(keypoints.cuda(), model=copy.deepcopy(load_lifter()).cuda())
    assert found.is_cuda
    torch.testing.assert_close(found.cpu(), meshgraph.lift(keypoints), atol=1e-3, rtol=0)


def test_the_bundled_pose_machine():
    pytest.importorskip("timm")
    from meshgraph.pipelines.detection import load_detector

    machine = load_detector("fast")
    image = torch.rand(1, 3, 96, 128)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = copy.deepcopy(machine).cuda()(image.cuda()).heatmaps
        torch.testing.assert_close(found.cpu(), machine(image).heatmaps, atol=1e-4, rtol=0)


def test_deformer(body):
    pytest.importorskip("timm")
    from meshgraph.training.tasks.mesh_losses import mesh_losses
    from tests.models.deformer.builders import build, labelled

    small = body.coarsen(700)
    model = build(small).eval()
    randomize(model.layers)
    batch = labelled(small)

    def loss_and_gradient(model, batch):
        total = sum(vars(mesh_losses(model, model(batch.images), batch)).values())
        grads = torch.autograd.grad(total, [*model.layers.parameters()])
        return total.detach().cpu(), torch.cat([grad.flatten() for grad in grads]).cpu()

    expected = loss_and_gradient(model, batch)
    cuda_batch = type(batch)(*(column.cuda() for column in batch))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = loss_and_gradient(model.cuda(), cuda_batch)
    for on_gpu, on_cpu in zip(found, expected, strict=True):
        assert (on_gpu - on_cpu).norm() < 1e-2 * on_cpu.norm()
