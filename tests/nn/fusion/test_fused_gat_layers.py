"""The fused GAT and GATv2 layers, against the installed PyG."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn import GAT, GATConv, GATv2Conv
from torch_geometric.utils import coalesce

from meshgraph.nn import SparseGATConv, SparseGATv2Conv, accelerate
from meshgraph.ops.pattern import attention_pattern
from tests.nn.fusion.parity import FUSED, assert_same_results
from tests.reference import assert_all_close, random_edges, randomize

BOTH_KINDS = pytest.mark.parametrize("kind", [GATConv, GATv2Conv])
IN_CHANNELS = {"one": 6, "two weights": (6, 6), "pair": (6, 6), "lazy": -1}
OPTIONS = st.fixed_dictionaries(
    {
        "concat": st.booleans(),
        "negative_slope": st.sampled_from([0.2, 0.0, 1.5]),
        "add_self_loops": st.booleans(),
        "edge_dim": st.sampled_from([None, 1, 3]),
        "fill_value": st.sampled_from(["mean", "max", "add", 0.5]),
        "bias": st.booleans(),
        "residual": st.booleans(),
        "flow": st.sampled_from(["source_to_target", "target_to_source"]),
    }
)


def attention_weights(layer, x, graph):
    _, (_, alpha) = layer(x, graph, return_attention_weights=True)
    return alpha


@BOTH_KINDS
@settings(max_examples=120)
@given(
    options=OPTIONS,
    form=st.sampled_from(list(IN_CHANNELS)),
    return_weights=st.booleans(),
    share_weights=st.booleans(),
    seed=st.integers(0, 99),
)
def test_parity_over_the_constructor(kind, options, form, return_weights, share_weights, seed):
    torch.manual_seed(seed)
    if kind is GATv2Conv:
        options = options | {"share_weights": share_weights}
    stock = kind(IN_CHANNELS[form], 4, heads=2, **options)
    fused = FUSED[kind](IN_CHANNELS[form], 4, heads=2, **options)

    num_targets = 6 if form == "pair" and options["flow"] == "source_to_target" else 9
    x = torch.randn(9, 6, requires_grad=True)
    leaves = [x]
    if form == "pair":
        x_target = torch.randn(num_targets, 6, requires_grad=True)
        leaves.append(x_target)
        x = (x, x_target)

    edges = random_edges(9, num_targets, 25)
    edge_attr = None
    if options["edge_dim"]:
        leaves.append(torch.randn(25, options["edge_dim"], requires_grad=True))
        edge_attr = leaves[-1].squeeze(1)
    args = (x, edges, edge_attr)

    for layer in (stock, fused):
        layer(*args)  # makes a lazy layer's weights
    fused.load_state_dict(randomize(stock).state_dict())
    assert_same_results(
        stock, fused, *args, leaves=leaves, return_attention_weights=return_weights or None
    )


@pytest.mark.parametrize("size", [None, (9, 5)])
def test_gat_without_target_features(size):
    stock = randomize(GATConv((6, 3), 4, heads=2))
    x = (torch.randn(9, 6), None)
    assert_same_results(stock, accelerate(stock), x, random_edges(9, 5, 20), size=size)


@BOTH_KINDS
def test_a_batch_over_one_graph_equals_a_loop(kind):
    stock = randomize(kind(6, 4, heads=2, edge_dim=3, residual=True))
    fused = accelerate(stock)
    x = torch.randn(3, 9, 6)
    edges = random_edges(9, 9, 25)
    edge_attr = torch.randn(3, 25, 3)

    with_shared_attr = torch.stack([stock(x[i], edges, edge_attr[0]) for i in range(3)])
    assert_all_close([fused(x, edges, edge_attr[0])], [with_shared_attr])

    with_own_attr = torch.stack([stock(x[i], edges, edge_attr[i]) for i in range(3)])
    assert_all_close([fused(x, edges, edge_attr)], [with_own_attr])


@BOTH_KINDS
def test_sparse_matrices(kind):
    stock = randomize(kind(6, 4, heads=2))
    fused = accelerate(stock)
    edges = coalesce(random_edges(9, 9, 25))
    ones = torch.ones(edges.shape[1])
    matrix = torch.sparse_coo_tensor(edges.flip(0), ones, (9, 9), check_invariants=True).coalesce()
    x = torch.randn(9, 6)

    assert_same_results(stock, fused, x, matrix)
    assert_all_close([attention_weights(fused, x, matrix)], [attention_weights(stock, x, matrix)])


@BOTH_KINDS
def test_dropout_acts_in_training_only(kind):
    stock = kind(6, 4, heads=2, dropout=0.25)
    fused = accelerate(stock)
    x = torch.randn(200, 6)
    edges = random_edges(200, 200, 3000)

    dropped = attention_weights(fused, x, edges)
    whole = attention_weights(fused.eval(), x, edges)
    assert abs((dropped == 0).float().mean() - 0.25) < 0.02
    torch.testing.assert_close(dropped, whole * (dropped != 0) / 0.75)
    assert_same_results(stock.eval(), fused, x, edges)


@BOTH_KINDS
def test_nothing_of_edges_by_channels_is_saved(kind):
    nodes, edges, heads = 30, 600, 2
    layer = FUSED[kind](8, 4, heads=heads)
    saved_sizes = []

    def note_size(tensor):
        saved_sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note_size, lambda tensor: tensor):
        layer(torch.randn(nodes, 8), random_edges(nodes, nodes, edges))
    assert max(saved_sizes) <= heads * (edges + nodes)


def test_layers_share_one_sort_and_notice_edits(monkeypatch):
    sort = mock.Mock(wraps=attention_pattern.Adjacency)
    monkeypatch.setattr(attention_pattern, "Adjacency", sort)
    stock = GAT(8, 8, 3, heads=2)
    fused = accelerate(stock)
    x = torch.randn(30, 8)
    edges = random_edges(30, 30, 90)

    assert_same_results(stock, fused, x, edges)
    assert sort.call_count == 2  # by target and by source

    _, (returned_edges, _) = fused.convs[0](x, edges, return_attention_weights=True)
    returned_edges.zero_()
    assert_same_results(stock, fused, x, edges)

    edges.numpy()[0, :40] = 7
    assert_same_results(stock, fused, x, edges)


@BOTH_KINDS
def test_compiles_whole_with_self_loops(kind):
    fused = accelerate(randomize(kind(6, 4, heads=2)))
    compiled = torch.compile(fused, fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes in (9, 14):
        edges = random_edges(nodes, nodes, 3 * nodes)
        assert_same_results(fused, compiled, torch.randn(nodes, 6), edges)


def test_mistakes_are_named():
    x = torch.randn(4, 8)
    edges = random_edges(4, 4, 6)
    with pytest.raises(ValueError, match="edge_attr must have shape"):
        SparseGATConv(8, 4, edge_dim=2)(x, edges, torch.randn(5, 2))
    with pytest.raises(ValueError, match="without edge_dim"):
        SparseGATv2Conv(8, 4)(x, edges, torch.randn(6, 2))
    with pytest.raises(ValueError, match="size is"):
        SparseGATConv(8, 4)(x, edges, size=(4, 9))
    with pytest.raises(IndexError, match="target 4"):
        SparseGATv2Conv(8, 4)(x, torch.tensor([[0], [4]]))
