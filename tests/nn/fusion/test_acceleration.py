"""What ``accelerate`` finds, what it keeps as it was, and what it reports."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.nn import GAT, GATConv, GATv2Conv, HeteroConv, Sequential, to_hetero

from meshgraph.models import SGATNet
from meshgraph.nn import accelerate
from tests.nn.fusion.parity import FUSED, assert_same_results
from tests.reference import assert_all_close, random_edges, randomize


def containers():
    """Models, each with its arguments and its number of attention layers."""
    x = torch.randn(9, 8)
    edges = random_edges(9, 9, 25)
    layers = [(kind(8, 4, heads=2), "x, edge_index -> x") for kind in FUSED]
    yield Sequential("x, edge_index", layers), (x, edges), 3
    yield GAT(8, 8, 2, v2=True, heads=2, jk="cat", norm="batch_norm"), (x, edges), 2

    a_to_b = ("a", "to", "b")
    b_to_a = ("b", "to", "a")
    x_dict = {"a": x, "b": torch.randn(5, 8)}
    edge_dict = {a_to_b: random_edges(9, 5, 12), b_to_a: random_edges(5, 9, 12)}
    options = {"heads": 2, "add_self_loops": False}
    convs = {a_to_b: GATConv((8, 8), 4, **options), b_to_a: GATv2Conv((8, 8), 4, **options)}
    yield HeteroConv(convs), (x_dict, edge_dict), 2

    metadata = (list(x_dict), list(edge_dict))
    yield to_hetero(GAT(8, 8, 2, **options), metadata), (x_dict, edge_dict), 4


def test_inside_containers(capsys):
    for stock, args, count in containers():
        fused = accelerate(stock)
        assert capsys.readouterr().out.startswith(f"Fused {count} layers: ")
        assert sum(type(module) in FUSED.values() for module in fused.modules()) == count
        assert sum(type(module) in FUSED for module in stock.modules()) == count
        assert_same_results(stock, fused, *args)

        stock.load_state_dict(randomize(fused).state_dict())
        fused.load_state_dict(randomize(stock).state_dict())
        assert_same_results(stock, fused, *args)


@pytest.mark.parametrize("kind", FUSED)
def test_a_layer_that_makes_messages_is_not_called_fused(kind, capsys):
    hooked = kind(8, 4)
    hooked.register_message_forward_hook(lambda *_: None)
    accelerate(nn.ModuleList([kind(8, 4), kind(8, 4, aggr="mean"), hooked]))

    fused_line, unfused_line = capsys.readouterr().out.splitlines()
    assert fused_line == f"Fused 1 layer: 0 ({kind.__name__})"
    assert unfused_line.startswith("Not fused")
    assert unfused_line.endswith(f": 1 ({kind.__name__}), 2 ({kind.__name__})")


def test_layers_and_networks_are_reported_apart(capsys):
    accelerate(nn.ModuleList([GATConv(8, 4), SGATNet("h36m16", channels=4)]))
    assert capsys.readouterr().out.splitlines() == [
        "Fused 1 layer: 0 (GATConv)",
        "Fused the CPU inference of: 1 (SGATNet)",
    ]

    accelerate(nn.Linear(2, 2))
    assert capsys.readouterr().out == "Found no attention layer to fuse\n"


def test_what_a_user_set_up_is_kept(capsys):
    class Mine(GATConv):
        pass

    model = nn.ModuleDict()
    model["frozen"] = GATConv(8, 4, 2)
    model["hooked"] = GATv2Conv(8, 4, 2)
    model["mine"] = Mine(8, 8)
    model["lazy"] = GATConv(-1, 4, 2)
    model["again"] = model.frozen
    model.hooked.lin_l.weight = model.frozen.lin.weight
    model.frozen.att_src.requires_grad_(False)
    model.hooked.eval().register_forward_hook(lambda *_: print("hook"))
    model.double()

    rng_state = torch.get_rng_state()
    fused = accelerate(model)
    assert torch.equal(rng_state, torch.get_rng_state())
    report = capsys.readouterr().out
    assert "Left as they are, since they have code of their own: mine (Mine)" in report

    assert type(fused.mine) is Mine
    assert fused.again is fused.frozen
    assert fused.hooked.lin_l.weight is fused.frozen.lin.weight
    assert fused.frozen.lin.weight is not model.frozen.lin.weight
    assert fused.frozen.training
    assert not fused.hooked.training
    assert not fused.frozen.att_src.requires_grad

    x = torch.randn(5, 8).double()
    edges = random_edges(5, 5, 9)
    assert fused.hooked(x, edges).dtype == torch.float64
    assert fused.lazy(x, edges).dtype == torch.float64
    assert capsys.readouterr().out == "hook\n"

    unpickled = pickle.loads(pickle.dumps(fused.frozen))
    assert torch.equal(unpickled(x, edges), fused.frozen(x, edges))


@pytest.mark.parametrize("kind", FUSED)
@pytest.mark.parametrize(
    "algorithm", [GNNExplainer(epochs=3), AttentionExplainer()], ids=["gnn", "attention"]
)
def test_explainers_give_what_they_gave(kind, algorithm):
    layers = [(kind(8, 4, heads=2), "x, edge_index -> x"), nn.Linear(8, 1)]
    stock = Sequential("x, edge_index", layers)
    x = torch.randn(9, 8)
    edges = random_edges(9, 9, 30)
    edges = edges[:, edges[0] != edges[1]]

    def edge_mask(model):
        torch.manual_seed(0)
        explainer = Explainer(
            model,
            algorithm=copy.deepcopy(algorithm),
            explanation_type="model",
            model_config={"mode": "regression", "task_level": "node", "return_type": "raw"},
            edge_mask_type="object",
        )
        return explainer(x, edges, index=2).edge_mask

    expected = edge_mask(stock)
    assert_all_close([edge_mask(accelerate(stock))], [expected])
