"""What every graph layer promises."""

import copy
import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.nn import MessagePassing, Sequential, to_hetero
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import scatter

from meshgraph.graphs import Skeleton
from meshgraph.nn import (
    BodySparseAttention,
    SemanticGraphAttention,
    SemanticGraphConv,
    SparseGATConv,
    SparseGATv2Conv,
    SparseTransformerConv,
)
from meshgraph.ops import AttentionPattern
from tests.reference import assert_all_close, randomize, with_gradients

# Some bones run one way only, so that a transposed graph shows.
EDGES = Skeleton.named("h36m16").edge_index[:, torch.arange(30) % 7 != 3]
EDGES = EDGES[:, torch.randperm(26, generator=torch.Generator().manual_seed(0))]
LAYERS = {
    "sgc": lambda **options: SemanticGraphConv(8, 8, EDGES, **options),
    "sgc shared": lambda **options: SemanticGraphConv(8, 8, EDGES, channelwise=False, **options),
    "sgat": lambda **options: SemanticGraphAttention(8, EDGES, reduction=2, **options),
    "transformer": lambda **options: SparseTransformerConv(
        8, 4, heads=2, root_weight=False, **options
    ),
    "gat": lambda **options: SparseGATConv(8, 4, heads=2, add_self_loops=False, **options),
    "gatv2": lambda **options: SparseGATv2Conv(8, 4, heads=2, add_self_loops=False, **options),
    "body": lambda **options: BodySparseAttention(8, heads=2, **options),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return randomize(LAYERS[request.param]())


def results(layer, x, *args, call=None):
    return with_gradients((layer if call is None else call)(x, *args), [x, *layer.parameters()])


def features(*batch):
    return torch.randn(*batch, 16, 8, requires_grad=True)


def test_is_message_passing_and_resets(layer):
    assert isinstance(layer, MessagePassing)
    assert repr(layer).startswith(f"{type(layer).__name__}(8")
    before = copy.deepcopy(layer)
    layer.reset_parameters()
    assert not any(map(torch.equal, layer.parameters(), before.parameters()))


def test_three_ways_to_batch_agree(layer):
    x = features(3)
    batch = Batch.from_data_list([Data(x=sample, edge_index=EDGES) for sample in x])
    shuffled = batch.edge_index[:, torch.randperm(batch.num_edges)]
    expected = results(layer, x, EDGES)
    assert_all_close(
        results(layer, x, call=lambda x: torch.stack([layer(s, EDGES) for s in x])), expected
    )
    assert_all_close(
        results(layer, x, call=lambda x: layer(x.flatten(0, 1), shuffled).view(3, 16, 8)), expected
    )
    assert_all_close(
        results(layer, x, call=lambda x: layer(x.view(3, 1, 16, 8), EDGES)[:, 0]), expected
    )


def test_every_adjacency_format(layer):
    matrix = torch.sparse_coo_tensor(EDGES.flip(0), torch.ones(26), (16, 16), check_invariants=True)
    graphs = [EDGES.int(), EdgeIndex(EDGES).sort_by("col")[0], AttentionPattern(EDGES, 16), matrix]
    graphs += [matrix.coalesce(), matrix.to_sparse_csr(), matrix.to_sparse_csc()]
    if WITH_TORCH_SPARSE:
        graphs.append(SparseTensor.from_edge_index(EDGES, sparse_sizes=(16, 16)).t())
    x = features()
    for graph in graphs * 2:
        assert_all_close(results(layer, x, graph), results(layer, x, EDGES))


def test_weights_follow_the_callers_edges(layer):
    x, order = features(), torch.randperm(26)
    out, (edges, alpha) = layer(x, EDGES, return_attention_weights=True)
    _, (_, shuffled) = layer(x, EDGES[:, order], return_attention_weights=True)
    assert torch.equal(edges[:, :26], EDGES)
    assert_all_close([out, shuffled[:26]], [layer(x, EDGES), alpha[order]])
    sums = scatter(alpha, edges[1])[edges[1]]
    torch.testing.assert_close(sums, torch.ones_like(sums))
    assert all(
        torch.is_tensor(layer(x, EDGES, return_attention_weights=flag)) for flag in (False, None)
    )


@pytest.mark.parametrize("batch", [(), (3,)])
def test_hooks_see_messages_and_change_nothing(layer, batch):
    x, seen = features(*batch), []
    expected = results(layer, x, EDGES)
    for module in layer.modules():
        if isinstance(module, MessagePassing):
            module.register_message_forward_hook(lambda *_: seen.append(1))
    assert_all_close(results(layer, x, EDGES), expected)
    assert seen


@pytest.mark.parametrize("name", ["sgc", "transformer", "body", "gat", "gatv2"])
@pytest.mark.parametrize("hooked", [False, True])
def test_reversed_flow(name, hooked):
    forward = randomize(LAYERS[name]())
    if name == "sgc":
        backward = SemanticGraphConv(8, 8, EDGES.flip(0), flow="target_to_source")
    else:
        backward = LAYERS[name](flow="target_to_source")
    backward.load_state_dict(forward.state_dict())
    if hooked:
        backward.register_message_forward_hook(lambda *_: None)
    x = features()
    assert_all_close([backward(x, EDGES.flip(0))], [forward(x, EDGES)])


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("algorithm", [lambda: GNNExplainer(epochs=5), AttentionExplainer])
def test_explainers(layer, algorithm, loops):
    model = Sequential("x, edge_index", [(layer, "x, edge_index -> x"), torch.nn.Linear(8, 1)])
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    edges = torch.cat([torch.arange(16).expand(2, -1), EDGES], 1) if loops else EDGES
    x = features().detach()
    before = model(x, edges)
    mask = Explainer(model, algorithm(), "model", config, edge_mask_type="object")(
        x, edges, index=8
    ).edge_mask
    assert mask.shape == (edges.shape[1],)
    assert (mask[(edges[1] == 8) & (edges[0] != 8)] > 0).all()
    assert torch.equal(model(x, edges), before)


def test_to_hetero(layer):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = layer

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    x, edges = {"joint": features()}, {("joint", "bone", "joint"): EDGES}
    if not isinstance(layer, SemanticGraphConv | SemanticGraphAttention):
        x["prop"] = torch.randn(3, 8)
        edges["joint", "holds", "prop"] = torch.tensor([[12, 15], [0, 2]])
    model = to_hetero(Net(), (list(x), list(edges)))
    out = model(x, edges)
    assert_all_close([out["joint"]], [model.conv["joint__bone__joint"](x["joint"], EDGES)])
    assert {name: y.shape for name, y in out.items()} == {name: y.shape for name, y in x.items()}


@pytest.mark.parametrize("mode", ["autocast", torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(layer, mode):
    x = features(2)
    expected = results(layer, x, EDGES)
    if mode == "autocast":
        with torch.autocast("cpu", torch.bfloat16):
            out = layer(x, EDGES)
    else:
        out = layer.to(mode)(x.to(mode), EDGES)
        assert out.dtype == mode
    precision = {"autocast": torch.bfloat16, torch.float64: torch.float32}.get(mode, mode)
    assert_all_close(with_gradients(out, [x]), expected[:2], precision)


def test_compiles_whole(layer):
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for copies in (2, 3):
        batch = Batch.from_data_list([Data(x=features(), edge_index=EDGES) for _ in range(copies)])
        assert_all_close(
            results(layer, batch.x, batch.edge_index, call=compiled),
            results(layer, batch.x, batch.edge_index),
        )


def test_second_derivatives(layer):
    x = features().double()
    assert torch.autograd.gradgradcheck(lambda x: layer.double()(x, EDGES), [x], fast_mode=True)


def test_copies_and_moves_whole(layer):
    x = features()
    for clone in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(clone(x, EDGES), layer(x, EDGES))
    assert all(t.layout == torch.strided for t in layer.buffers())
    assert layer.to("meta")(x.to("meta"), EDGES.to("meta")).shape == x.shape


def test_an_index_out_of_range_is_named(layer):
    with pytest.raises(IndexError, match="source 16"):
        layer(features(), torch.tensor([[16], [0]]))
