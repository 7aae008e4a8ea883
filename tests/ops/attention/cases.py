"""Random inputs for attention, and checks of values and gradients against the dense formulas."""

import pytest
import torch

from meshgraph.ops import sparse_attention
from meshgraph.ops.attention import GATScore, GATv2Score, attend
from tests.backends import ATTENTION_BACKENDS, device_of
from tests.reference import (
    as_float64,
    assert_all_close,
    dense_additive,
    dense_attention,
    with_gradients,
)

EDGE_LIST_BACKENDS = [backend for backend in ATTENTION_BACKENDS if backend != "block"]
every_additive_score = pytest.mark.parametrize(
    "score_type", [GATScore, GATv2Score], ids=["gat", "gatv2"]
)


def random_leaf(backend, *shape, dtype=torch.float32):
    return torch.randn(shape).to(device_of(backend), dtype).requires_grad_()


def random_qkv(
    backend="cpu", sources=9, targets=7, heads=2, channels=8, batch=(2,), dtype=torch.float32
):
    return [
        random_leaf(backend, *batch, nodes, heads, channels, dtype=dtype)
        for nodes in (targets, sources, sources)
    ]


def check_dot_product(backend, query, key, value, edges, bias=None, scale=None):
    out = sparse_attention(query, key, value, edges.to(query.device), scale, bias, backend=backend)
    assert out.dtype == query.dtype
    found = with_gradients(out, [query, key, value, bias])

    *exact_qkv, exact_bias = as_float64(query, key, value, bias)
    exact_out, _ = dense_attention(*exact_qkv, edges, scale, exact_bias)
    expected = with_gradients(exact_out, [*exact_qkv, exact_bias])
    assert_all_close(found, expected, query.dtype)


def check_additive(
    backend,
    score_type,
    edges,
    sources,
    targets=None,
    head_shape=(2, 4),
    batch=(),
    with_edge_term=False,
    dropout_p=0.0,
    slope=0.2,
    dtype=torch.float32,
):
    """Without ``targets``, the query is the value itself.

    The edge term is GAT's bias, or GATv2's edge features.
    """

    def leaf(*shape):
        return random_leaf(backend, *shape, dtype=dtype)

    heads, channels = head_shape
    num_edges = edges.shape[1]
    value = leaf(*batch, sources, heads, channels)
    own_query = None if targets is None else leaf(*batch, targets, heads, channels)
    if score_type is GATScore:
        vectors = leaf(2, heads, channels)
        edge_term = leaf(num_edges, heads) if with_edge_term else None
        score = GATScore(*vectors.split(1), slope, bias=edge_term)
    else:
        vectors = leaf(1, heads, channels)
        edge_term = leaf(num_edges, heads, channels) if with_edge_term else None
        score = GATv2Score(vectors, slope, edge_features=edge_term)
    leaves = [own_query, value, vectors, edge_term]

    result = attend(
        value if own_query is None else own_query,
        value,
        value,
        edges.to(value.device),
        score=score,
        dropout_p=dropout_p,
        backend=backend,
        return_weights=True,
    )
    found = with_gradients([result.out, result.weights], leaves)

    dropped = (result.applied != 0).cpu().double() / (1 - dropout_p) if dropout_p else None
    exact_leaves = as_float64(*leaves)
    exact_query, exact_value, exact_vectors, exact_term = exact_leaves
    if exact_query is None:
        exact_query = exact_value
    exact = dense_additive(
        exact_query, exact_value, edges, exact_vectors, slope, exact_term, dropped
    )
    assert_all_close(found, with_gradients(exact, exact_leaves), dtype)
