"""The fused graph transformer layer against PyG's."""

import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn import TransformerConv
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from meshgraph.nn import SparseTransformerConv
from tests.reference import assert_all_close, random_edges, with_gradients

OPTIONS = {
    "heads": st.sampled_from([1, 2]),
    "edge_dim": st.sampled_from([None, 3, 11]),  # narrower and wider than a head
    "aggr": st.sampled_from(["add", "add", "mean", "max"]),
    "concat": st.booleans(),
    "beta": st.booleans(),
    "bias": st.booleans(),
    "root_weight": st.booleans(),
}


@settings(max_examples=60)
@given(
    options=st.fixed_dictionaries(OPTIONS),
    bipartite=st.booleans(),
    num_edges=st.sampled_from([0, 40]),
)
def test_transformer_conv_parity(options, bipartite, num_edges):
    torch.manual_seed(0)
    in_channels = (5, 6) if bipartite else 5
    stock = TransformerConv(in_channels, 8, dropout=0.5, **options).double().eval()
    fused = SparseTransformerConv(in_channels, 8, dropout=0.5, **options).eval()
    fused.load_state_dict(stock.state_dict())

    edge_dim = options["edge_dim"]
    edges = random_edges(9, 7 if bipartite else 9, num_edges)
    shapes = [(9, 5), (7, 6), (num_edges, edge_dim or 1)]
    leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]

    def run(conv, dtype):
        x_source, x_target, edge_attr = (leaf.to(dtype) for leaf in leaves)
        x = (x_source, x_target) if bipartite else x_source
        edge_attr = edge_attr if edge_dim else None
        out = conv(x, edges, edge_attr)
        _, (_, alpha) = conv(x, edges, edge_attr, return_attention_weights=True)
        return with_gradients([out, alpha], [*leaves, *conv.parameters()])

    assert_all_close(run(fused, torch.float32), run(stock, torch.float64))


@pytest.mark.parametrize("edge_dim", [3, 11])
def test_batched_edge_features(edge_dim):
    conv = SparseTransformerConv(-1, 8, heads=2, edge_dim=edge_dim)
    edges = random_edges(9, 9, 30)
    x = torch.randn(3, 9, 5)
    edge_attr = torch.randn(3, 30, edge_dim)

    found = conv(x, edges, edge_attr)
    by_sample = [conv(x[i], edges, edge_attr[i]) for i in range(3)]
    assert_all_close([found], [torch.stack(by_sample)])

    shared_attr = edge_attr[0]
    by_sample = [conv(sample, edges, shared_attr) for sample in x]
    assert_all_close([conv(x, edges, shared_attr)], [torch.stack(by_sample)])

    with pytest.raises(ValueError, match="needs edge_attr"):
        conv(x, edges)
    with pytest.raises(ValueError, match="edge_attr must have shape"):
        conv(x, edges, edge_attr[:, :5])


def test_edge_features_in_a_sparse_matrix():
    conv = SparseTransformerConv(5, 8, heads=2, edge_dim=3)
    x = torch.randn(9, 5)
    edges = random_edges(9, 9, 30).unique(dim=1)
    edge_attr = torch.randn(edges.shape[1], 3)
    expected = conv(x, edges, edge_attr)

    matrix = torch.sparse_coo_tensor(edges.flip(0), edge_attr, (9, 9, 3), check_invariants=True)
    assert_all_close([conv(x, matrix), conv(x, matrix.coalesce())], [expected, expected])

    if WITH_TORCH_SPARSE:
        stock = TransformerConv(5, 8, heads=2, edge_dim=3)
        stock.load_state_dict(conv.state_dict())
        matrix = SparseTensor.from_edge_index(edges, edge_attr, (9, 9)).t()
        out, weights = conv(x, matrix, return_attention_weights=True)
        _, stock_weights = stock(x, matrix, return_attention_weights=True)
        assert_all_close([out, weights.to_dense()], [expected, stock_weights.to_dense()])


def test_dropout_only_in_training():
    conv = SparseTransformerConv(8, 8, dropout=0.5)
    x = torch.randn(9, 8)
    edges = random_edges(9, 9, 40)
    assert not torch.equal(conv(x, edges), conv(x, edges))
    conv.eval()
    assert torch.equal(conv(x, edges), conv(x, edges))


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_compiled_by_inductor_at_a_size_that_uses_every_kernel(body):
    conv = SparseTransformerConv(64, 16, heads=4)
    edges = body.coarsen(1723).mesh().edge_index
    x = torch.randn(1723, 64, requires_grad=True)
    leaves = [x, *conv.parameters()]
    compiled = torch.compile(conv, fullgraph=True)
    found = with_gradients(compiled(x, edges), leaves)
    assert_all_close(found, with_gradients(conv(x, edges), leaves))
