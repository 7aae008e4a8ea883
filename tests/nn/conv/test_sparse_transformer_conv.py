import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn import TransformerConv
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from meshgraph.nn import BodySparseAttention, SparseTransformerConv
from tests.reference import assert_all_close, random_edges, randomize, with_gradients


@settings(max_examples=60)
@given(
    options=st.fixed_dictionaries(
        {
            "heads": st.sampled_from([1, 2]),
            "edge_dim": st.sampled_from([None, 3, 11]),
            "aggr": st.sampled_from(["add", "add", "mean", "max"]),
            **{flag: st.booleans() for flag in ("concat", "beta", "bias", "root_weight")},
        }
    ),
    bipartite=st.booleans(),
    count=st.sampled_from([0, 40]),
)
def test_transformer_conv_parity(options, bipartite, count):
    torch.manual_seed(0)
    widths, targets = ((5, 6), 7) if bipartite else (5, 9)
    theirs = TransformerConv(widths, 8, dropout=0.5, **options).double().eval()
    ours = SparseTransformerConv(widths, 8, dropout=0.5, **options).eval()
    ours.load_state_dict(theirs.state_dict())
    edges, edge_dim = random_edges(9, targets, count), options["edge_dim"]
    leaves = [
        torch.randn(shape, requires_grad=True) for shape in ((9, 5), (7, 6), (count, edge_dim or 1))
    ]

    def run(conv, dtype):
        source, target, attr = (leaf.to(dtype) for leaf in leaves)
        args = ((source, target) if bipartite else source, edges, attr if edge_dim else None)
        _, (_, alpha) = conv(*args, return_attention_weights=True)
        return with_gradients([conv(*args), alpha], [*leaves, *conv.parameters()])

    assert_all_close(run(ours, torch.float32), run(theirs, torch.float64))


@pytest.mark.parametrize("edge_dim", [3, 11])
def test_batched_edge_features(edge_dim):
    conv, edges = SparseTransformerConv(-1, 8, heads=2, edge_dim=edge_dim), random_edges(9, 9, 30)
    x, attr = torch.randn(3, 9, 5), torch.randn(3, 30, edge_dim)
    assert_all_close(
        [conv(x, edges, attr)], [torch.stack([conv(x[i], edges, attr[i]) for i in range(3)])]
    )
    assert_all_close(
        [conv(x, edges, attr[0])], [torch.stack([conv(x[i], edges, attr[0]) for i in range(3)])]
    )
    with pytest.raises(ValueError, match="needs edge_attr"):
        conv(x, edges)
    with pytest.raises(ValueError, match="edge_attr must have shape"):
        conv(x, edges, attr[:, :5])


def test_edge_features_in_a_sparse_matrix():
    conv, x = SparseTransformerConv(5, 8, heads=2, edge_dim=3), torch.randn(9, 5)
    edges = random_edges(9, 9, 30).unique(dim=1)
    attr = torch.randn(edges.shape[1], 3)
    expected = conv(x, edges, attr)
    matrix = torch.sparse_coo_tensor(edges.flip(0), attr, (9, 9, 3), check_invariants=True)
    assert_all_close([conv(x, matrix), conv(x, matrix.coalesce())], [expected, expected])
    if WITH_TORCH_SPARSE:
        theirs = TransformerConv(5, 8, heads=2, edge_dim=3)
        theirs.load_state_dict(conv.state_dict())
        matrix = SparseTensor.from_edge_index(edges, attr, (9, 9)).t()
        (out, weights), (_, wanted) = (
            c(x, matrix, return_attention_weights=True) for c in (conv, theirs)
        )
        assert_all_close([out, weights.to_dense()], [expected, wanted.to_dense()])


def test_dropout_only_in_training():
    x, edges = torch.randn(9, 8), random_edges(9, 9, 40)
    for layer in (SparseTransformerConv(8, 8, dropout=0.5), BodySparseAttention(8, 1, dropout=0.5)):
        assert not torch.equal(layer(x, edges), layer(x, edges))
        assert torch.equal(layer.eval()(x, edges), layer(x, edges))


def test_compiled_by_inductor_at_a_size_that_uses_every_kernel(body):
    if not shutil.which("g++"):
        pytest.skip("Inductor needs a C++ compiler")
    conv, edges = SparseTransformerConv(64, 16, heads=4), body.coarsen(1723).mesh().edge_index
    x = torch.randn(1723, 64, requires_grad=True)
    found = with_gradients(torch.compile(conv, fullgraph=True)(x, edges), [x, *conv.parameters()])
    assert_all_close(found, with_gradients(conv(x, edges), [x, *conv.parameters()]))


def test_body_attention_is_masked_multihead_attention(body):
    graph, layer = body.coarsen(431).attention_graph(), randomize(BodySparseAttention(32, heads=4))
    dense = torch.nn.MultiheadAttention(32, 4, batch_first=True).double()
    lins = (layer.lin_query, layer.lin_key, layer.lin_value)
    dense.load_state_dict(
        {
            f"in_proj_{name}": torch.cat([getattr(lin, name) for lin in lins])
            for name in ("weight", "bias")
        }
        | {f"out_proj.{name}": value for name, value in layer.lin_out.state_dict().items()}
    )
    blocked = torch.ones(445, 445, dtype=torch.bool).index_put(
        tuple(graph.edge_index.flip(0)), torch.tensor(False)
    )
    x, pos = torch.randn(2, 445, 32, requires_grad=True), torch.randn(445, 32, requires_grad=True)
    expected = dense((x + pos).double(), (x + pos).double(), x.double(), attn_mask=blocked)[0]
    assert_all_close(
        with_gradients(layer(x, graph.edge_index, pos), [x, pos]),
        with_gradients(expected, [x, pos]),
    )
