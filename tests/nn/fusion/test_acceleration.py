"""The fused GAT layers and ``accelerate``, against the installed PyG."""

import copy
import pickle
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.nn import (
    GAT,
    GATConv,
    GATv2Conv,
    HeteroConv,
    Sequential,
    TransformerConv,
    to_hetero,
)
from torch_geometric.utils import coalesce

from meshgraph.nn import SparseGATConv, SparseGATv2Conv, SparseTransformerConv, accelerate
from meshgraph.ops.pattern import attention_pattern as pattern
from tests.reference import assert_all_close, random_edges, randomize, with_gradients

KINDS = pytest.mark.parametrize("kind", [GATConv, GATv2Conv])
FUSED = {GATConv: SparseGATConv, GATv2Conv: SparseGATv2Conv, TransformerConv: SparseTransformerConv}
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


def same_results(theirs, ours, *args, leaves=(), **options):
    found, expected = (net(*args, **options) for net in (ours, theirs))
    if isinstance(expected, tuple):
        assert torch.equal(found[1][0], expected[1][0])
        found, expected = ([out, alpha] for out, (_, alpha) in (found, expected))
    elif isinstance(expected, dict):
        found, expected = found.values(), expected.values()
    assert_all_close(
        with_gradients(found, [*leaves, *ours.parameters()]),
        with_gradients(expected, [*leaves, *theirs.parameters()]),
    )


@KINDS
@settings(max_examples=120)
@given(
    OPTIONS,
    st.sampled_from(["one", "two weights", "pair", "lazy"]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
)
def test_parity_over_the_constructor(kind, options, form, weights, share, seed):
    torch.manual_seed(seed)
    if kind is GATv2Conv:
        options = options | {"share_weights": share}
    channels = {"one": 6, "two weights": (6, 6), "pair": (6, 6), "lazy": -1}[form]
    theirs, ours = (
        kind(channels, 4, heads=2, **options),
        FUSED[kind](channels, 4, heads=2, **options),
    )
    reverse = options["flow"] != "source_to_target"
    sizes = (9, 9) if form != "pair" or reverse else (9, 6)
    leaves = [torch.randn(n, 6, requires_grad=True) for n in sizes[: 1 + (form == "pair")]]
    x, edges, attr = tuple(leaves) if form == "pair" else leaves[0], random_edges(*sizes, 25), None
    if options["edge_dim"]:
        leaves.append(torch.randn(25, options["edge_dim"], requires_grad=True))
        attr = leaves[-1].squeeze(1)
    for layer in (theirs, ours):
        layer(x, edges, attr)
    ours.load_state_dict(randomize(theirs).state_dict())
    same_results(
        theirs, ours, x, edges, attr, leaves=leaves, return_attention_weights=weights or None
    )


@pytest.mark.parametrize("size", [None, (9, 5)])
def test_gat_without_target_features(size):
    theirs = randomize(GATConv((6, 3), 4, heads=2))
    same_results(
        theirs, accelerate(theirs), (torch.randn(9, 6), None), random_edges(9, 5, 20), size=size
    )


@KINDS
def test_a_batch_over_one_graph_equals_a_loop(kind):
    theirs = randomize(kind(6, 4, heads=2, edge_dim=3, residual=True))
    x, edges, attr = torch.randn(3, 9, 6), random_edges(9, 9, 25), torch.randn(3, 25, 3)
    for own in (False, True):
        expected = torch.stack([theirs(x[i], edges, attr[i * own]) for i in range(3)])
        assert_all_close([accelerate(theirs)(x, edges, attr if own else attr[0])], [expected])


@KINDS
def test_sparse_matrices(kind):
    theirs, edges = randomize(kind(6, 4, heads=2)), coalesce(random_edges(9, 9, 25))
    matrix = torch.sparse_coo_tensor(
        edges.flip(0), torch.ones(edges.shape[1]), (9, 9), check_invariants=True
    )
    x, ours = torch.randn(9, 6), accelerate(theirs)
    same_results(theirs, ours, x, matrix.coalesce())
    alphas = [
        net(x, matrix.coalesce(), return_attention_weights=True)[1][1] for net in (ours, theirs)
    ]
    assert_all_close(alphas[:1], alphas[1:])


@KINDS
def test_dropout_acts_in_training_only(kind):
    theirs = kind(6, 4, heads=2, dropout=0.25)
    ours, x, edges = accelerate(theirs), torch.randn(200, 6), random_edges(200, 200, 3000)
    dropped = ours(x, edges, return_attention_weights=True)[1][1]
    whole = ours.eval()(x, edges, return_attention_weights=True)[1][1]
    assert abs((dropped == 0).float().mean() - 0.25) < 0.02
    torch.testing.assert_close(dropped, whole * (dropped != 0) / 0.75)
    same_results(theirs.eval(), ours, x, edges)


@KINDS
def test_nothing_of_edges_by_channels_is_saved(kind):
    layer, sizes = FUSED[kind](8, 4, heads=2), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.numel()) or x, lambda x: x
    ):
        layer(torch.randn(30, 8), random_edges(30, 30, 600))
    assert max(sizes) <= 2 * 630


def test_layers_share_one_sort_and_notice_edits(monkeypatch):
    sort = mock.Mock(wraps=pattern.Adjacency)
    monkeypatch.setattr(pattern, "Adjacency", sort)
    theirs = GAT(8, 8, 3, heads=2)
    ours, x, edges = accelerate(theirs), torch.randn(30, 8), random_edges(30, 30, 90)
    same_results(theirs, ours, x, edges)
    assert sort.call_count == 2  # by target and by source
    ours.convs[0](x, edges, return_attention_weights=True)[1][0].zero_()
    same_results(theirs, ours, x, edges)
    edges.numpy()[0, :40] = 7
    same_results(theirs, ours, x, edges)


@KINDS
def test_compiles_whole_with_self_loops(kind):
    ours = accelerate(randomize(kind(6, 4, heads=2)))
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes in (9, 14):
        same_results(ours, compiled, torch.randn(nodes, 6), random_edges(nodes, nodes, 3 * nodes))


def containers():
    chain = Sequential(
        "x, edge_index",
        [(kind(8, 4, heads=2), "x, edge_index -> x") for kind in FUSED],
    )
    x, edges = torch.randn(9, 8), random_edges(9, 9, 25)
    xs = {"a": x, "b": torch.randn(5, 8)}
    typed = {("a", "to", "b"): random_edges(9, 5, 12), ("b", "to", "a"): random_edges(5, 9, 12)}
    options = {"heads": 2, "add_self_loops": False}
    hetero = HeteroConv(
        {key: kind((8, 8), 4, **options) for key, kind in zip(typed, FUSED, strict=False)}
    )
    yield chain, (x, edges), 3
    yield GAT(8, 8, 2, v2=True, heads=2, jk="cat", norm="batch_norm"), (x, edges), 2
    yield hetero, (xs, typed), 2
    yield to_hetero(GAT(8, 8, 2, **options), (list(xs), list(typed))), (xs, typed), 4


@pytest.mark.parametrize("kind", FUSED)
def test_a_layer_that_makes_messages_is_not_called_fused(kind, capsys):
    layers = [kind(8, 4), kind(8, 4, aggr="mean"), kind(8, 4)]
    layers[2].register_message_forward_hook(lambda *_: None)
    accelerate(torch.nn.ModuleList(layers))
    fused, unfused = capsys.readouterr().out.splitlines()
    assert fused == f"Fused 1 layer: 0 ({kind.__name__})"
    assert unfused.startswith("Not fused")
    assert unfused.endswith(f": 1 ({kind.__name__}), 2 ({kind.__name__})")


def test_inside_containers(capsys):
    for theirs, args, count in containers():
        ours = accelerate(theirs)
        assert capsys.readouterr().out.startswith(f"Fused {count} layers: ")
        assert sum(type(m) in FUSED.values() for m in ours.modules()) == count
        assert sum(type(m) in FUSED for m in theirs.modules()) == count
        same_results(theirs, ours, *args)
        theirs.load_state_dict(randomize(ours).state_dict())
        ours.load_state_dict(randomize(theirs).state_dict())
        same_results(theirs, ours, *args)


def test_what_a_user_set_up_is_kept(capsys):
    class Mine(GATConv):
        pass

    model = torch.nn.ModuleDict(
        {
            "a": GATConv(8, 4, 2),
            "b": GATv2Conv(8, 4, 2),
            "mine": Mine(8, 8),
            "lazy": GATConv(-1, 4, 2),
        }
    )
    model["again"], model.b.lin_l.weight = model.a, model.a.lin.weight
    model.a.att_src.requires_grad_(False)
    model.b.eval().register_forward_hook(lambda *_: print("hook"))
    model.double()
    state = torch.get_rng_state()
    ours = accelerate(model)
    assert torch.equal(state, torch.get_rng_state())
    assert (
        "Left as they are, since they have code of their own: mine (Mine)"
        in capsys.readouterr().out
    )
    assert type(ours.mine) is Mine and ours.again is ours.a
    assert ours.b.lin_l.weight is ours.a.lin.weight is not model.a.lin.weight
    assert ours.a.training and not ours.b.training and not ours.a.att_src.requires_grad
    x, edges = torch.randn(5, 8).double(), random_edges(5, 5, 9)
    assert ours.b(x, edges).dtype == ours.lazy(x, edges).dtype == torch.float64
    assert capsys.readouterr().out == "hook\n"
    assert torch.equal(pickle.loads(pickle.dumps(ours.a))(x, edges), ours.a(x, edges))


@pytest.mark.parametrize("kind", FUSED)
@pytest.mark.parametrize(
    "algorithm", [GNNExplainer(epochs=3), AttentionExplainer()], ids=["gnn", "attention"]
)
def test_explainers_give_what_they_gave(kind, algorithm):
    theirs = Sequential(
        "x, edge_index", [(kind(8, 4, heads=2), "x, edge_index -> x"), torch.nn.Linear(8, 1)]
    )
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    x, edges = torch.randn(9, 8), random_edges(9, 9, 30)
    edges = edges[:, edges[0] != edges[1]]

    def mask(model):
        torch.manual_seed(0)
        return Explainer(model, copy.deepcopy(algorithm), "model", config, edge_mask_type="object")(
            x, edges, index=2
        ).edge_mask

    expected = mask(theirs)
    assert_all_close([mask(accelerate(theirs))], [expected])


def test_mistakes_are_named():
    x, edges = torch.randn(4, 8), random_edges(4, 4, 6)
    with pytest.raises(ValueError, match="edge_attr must have shape"):
        SparseGATConv(8, 4, edge_dim=2)(x, edges, torch.randn(5, 2))
    with pytest.raises(ValueError, match="without edge_dim"):
        SparseGATv2Conv(8, 4)(x, edges, torch.randn(6, 2))
    with pytest.raises(ValueError, match="size is"):
        SparseGATConv(8, 4)(x, edges, size=(4, 9))
    with pytest.raises(IndexError, match="target 4"):
        SparseGATv2Conv(8, 4)(x, torch.tensor([[0], [4]]))
