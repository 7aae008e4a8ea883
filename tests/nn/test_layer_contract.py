"""What every graph layer promises."""

import copy
import pickle
from functools import partial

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

NODES = 16
CHANNELS = 8


def skeleton_edges():
    """In no order, and with some bones one way only, so that a transposed graph shows."""
    edges = Skeleton.named("h36m16").edge_index
    edges = edges[:, torch.arange(edges.shape[1]) % 7 != 3]
    order = torch.randperm(edges.shape[1], generator=torch.Generator().manual_seed(0))
    return edges[:, order]


EDGES = skeleton_edges()
NUM_EDGES = EDGES.shape[1]
LAYERS = {
    "sgc": partial(SemanticGraphConv, CHANNELS, CHANNELS, EDGES),
    "sgc shared": partial(SemanticGraphConv, CHANNELS, CHANNELS, EDGES, channelwise=False),
    "sgat": partial(SemanticGraphAttention, CHANNELS, EDGES, reduction=2),
    "transformer": partial(SparseTransformerConv, CHANNELS, 4, heads=2, root_weight=False),
    "gat": partial(SparseGATConv, CHANNELS, 4, heads=2, add_self_loops=False),
    "gatv2": partial(SparseGATv2Conv, CHANNELS, 4, heads=2, add_self_loops=False),
    "body": partial(BodySparseAttention, CHANNELS, heads=2),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return randomize(LAYERS[request.param]())


def results(layer, x, graph):
    """The layer's output, and the gradients of its input and its parameters."""
    return with_gradients(layer(x, graph), [x, *layer.parameters()])


def features(*batch):
    return torch.randn(*batch, NODES, CHANNELS, requires_grad=True)


def test_is_message_passing_and_resets(layer):
    assert isinstance(layer, MessagePassing)
    assert repr(layer).startswith(f"{type(layer).__name__}({CHANNELS}")
    before = copy.deepcopy(layer)
    layer.reset_parameters()
    assert not any(map(torch.equal, layer.parameters(), before.parameters()))


def test_three_ways_to_batch_agree(layer):
    x = features(3)
    batch = Batch.from_data_list([Data(x=sample, edge_index=EDGES) for sample in x])
    shuffled = batch.edge_index[:, torch.randperm(batch.num_edges)]
    expected = results(layer, x, EDGES)

    one_at_a_time = torch.stack([layer(sample, EDGES) for sample in x])
    as_one_graph = layer(x.flatten(0, 1), shuffled).view(x.shape)
    with_two_batch_dimensions = layer(x.unsqueeze(1), EDGES).squeeze(1)
    for out in (one_at_a_time, as_one_graph, with_two_batch_dimensions):
        assert_all_close(with_gradients(out, [x, *layer.parameters()]), expected)


def test_every_adjacency_format(layer):
    size = (NODES, NODES)
    ones = torch.ones(NUM_EDGES)
    matrix = torch.sparse_coo_tensor(EDGES.flip(0), ones, size, check_invariants=True)
    sorted_by_target, _ = EdgeIndex(EDGES).sort_by("col")
    graphs = [
        EDGES.int(),
        sorted_by_target,
        AttentionPattern(EDGES, NODES),
        matrix,
        matrix.coalesce(),
        matrix.to_sparse_csr(),
        matrix.to_sparse_csc(),
    ]
    if WITH_TORCH_SPARSE:
        graphs.append(SparseTensor.from_edge_index(EDGES, sparse_sizes=size).t())

    x = features()
    for graph in graphs + graphs:  # the second time, conversions come from the cache
        assert_all_close(results(layer, x, graph), results(layer, x, EDGES))


def test_weights_follow_the_callers_edges(layer):
    x = features()
    order = torch.randperm(NUM_EDGES)
    out, (edges, alpha) = layer(x, EDGES, return_attention_weights=True)
    _, (_, shuffled_alpha) = layer(x, EDGES[:, order], return_attention_weights=True)
    assert torch.equal(edges[:, :NUM_EDGES], EDGES)  # self-loops may follow
    assert_all_close([out, shuffled_alpha[:NUM_EDGES]], [layer(x, EDGES), alpha[order]])

    target = edges[1]
    sums = scatter(alpha, target)[target]
    torch.testing.assert_close(sums, torch.ones_like(sums))
    for flag in (False, None):
        assert torch.is_tensor(layer(x, EDGES, return_attention_weights=flag))


@pytest.mark.parametrize("batch", [(), (3,)])
def test_hooks_see_messages_and_change_nothing(layer, batch):
    x = features(*batch)
    seen = []
    expected = results(layer, x, EDGES)
    for module in layer.modules():
        if isinstance(module, MessagePassing):
            module.register_message_forward_hook(lambda *_: seen.append(1))
    assert_all_close(results(layer, x, EDGES), expected)
    assert seen


@pytest.mark.parametrize("name", ["sgc", "transformer", "body", "gat", "gatv2"])
@pytest.mark.parametrize("hooked", [False, True])
def test_reversed_flow(name, hooked):
    layer = randomize(LAYERS[name]())
    flipped = EDGES.flip(0)
    if name == "sgc":
        reversed_layer = SemanticGraphConv(CHANNELS, CHANNELS, flipped, flow="target_to_source")
    else:
        reversed_layer = LAYERS[name](flow="target_to_source")
    reversed_layer.load_state_dict(layer.state_dict())
    if hooked:
        reversed_layer.register_message_forward_hook(lambda *_: None)

    x = features()
    assert_all_close([reversed_layer(x, flipped)], [layer(x, EDGES)])


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("algorithm", [lambda: GNNExplainer(epochs=5), AttentionExplainer])
def test_explainers(layer, algorithm, loops):
    head = torch.nn.Linear(CHANNELS, 1)
    model = Sequential("x, edge_index", [(layer, "x, edge_index -> x"), head])
    edges = torch.cat([torch.arange(NODES).expand(2, -1), EDGES], 1) if loops else EDGES
    x = features().detach()
    before = model(x, edges)

    node = 8
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, algorithm(), "model", config, edge_mask_type="object")
    mask = explainer(x, edges, index=node).edge_mask
    source, target = edges
    from_neighbours = (target == node) & (source != node)
    assert mask.shape == (edges.shape[1],)
    assert (mask[from_neighbours] > 0).all()
    assert torch.equal(model(x, edges), before)


def test_to_hetero(layer):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = layer

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    x = {"joint": features()}
    edges = {("joint", "bone", "joint"): EDGES}
    if not isinstance(layer, SemanticGraphConv | SemanticGraphAttention):
        x["prop"] = torch.randn(3, CHANNELS)
        edges["joint", "holds", "prop"] = torch.tensor([[12, 15], [0, 2]])
    model = to_hetero(Net(), (list(x), list(edges)))
    out = model(x, edges)
    assert_all_close([out["joint"]], [model.conv["joint__bone__joint"](x["joint"], EDGES)])
    assert {name: y.shape for name, y in out.items()} == {name: y.shape for name, y in x.items()}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(layer, dtype):
    x = features(2)
    expected = with_gradients(layer(x, EDGES), [x])
    out = layer.to(dtype)(x.to(dtype), EDGES)
    assert out.dtype == dtype
    coarser_dtype = torch.float32 if dtype == torch.float64 else dtype
    assert_all_close(with_gradients(out, [x]), expected, coarser_dtype)


def test_autocast(layer):
    x = features(2)
    expected = with_gradients(layer(x, EDGES), [x])
    with torch.autocast("cpu", torch.bfloat16):
        out = layer(x, EDGES)
    assert_all_close(with_gradients(out, [x]), expected, torch.bfloat16)


def test_compiles_whole(layer):
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for copies in (2, 3):
        batch = Batch.from_data_list([Data(x=features(), edge_index=EDGES) for _ in range(copies)])
        found = results(compiled, batch.x, batch.edge_index)
        assert_all_close(found, results(layer, batch.x, batch.edge_index))


def test_second_derivatives(layer):
    x = features().double()
    assert torch.autograd.gradgradcheck(lambda x: layer.double()(x, EDGES), [x], fast_mode=True)


def test_copies_and_moves_whole(layer):
    x = features()
    for clone in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(clone(x, EDGES), layer(x, EDGES))
    assert all(buffer.layout == torch.strided for buffer in layer.buffers())
    assert layer.to("meta")(x.to("meta"), EDGES.to("meta")).shape == x.shape


def test_an_index_out_of_range_is_named(layer):
    with pytest.raises(IndexError, match=f"source {NODES}"):
        layer(features(), torch.tensor([[NODES], [0]]))
