"""Patterns, and the cache that finds them from an ``edge_index``."""

import copy
import gc
import pickle
import weakref
from unittest import mock

import pytest
import torch
from torch_geometric import EdgeIndex

from meshgraph.ops import AttentionPattern, sparse_attention
from meshgraph.ops.pattern import cpu as counting_sort
from meshgraph.ops.pattern import find_pattern
from tests.reference import assert_all_close, dense_attention, random_edges


def assert_matches_dense(edges, graph=None):
    """Attention over ``graph``, by default ``edges`` itself, is attention over ``edges``."""
    x = torch.randn(9, 2, 8)
    found = sparse_attention(x, x, x, edges if graph is None else graph)
    expected, _ = dense_attention(x.double(), x.double(), x.double(), edges)
    assert_all_close([found], [expected])


def test_the_same_edges_are_sorted_once(monkeypatch):
    sort = mock.Mock(wraps=counting_sort.sort_edges)
    monkeypatch.setattr(counting_sort, "sort_edges", sort)
    edges = random_edges(9, 9, 30)
    for graph in (edges, edges, edges[:], EdgeIndex(edges)):
        assert_matches_dense(edges, graph)
    assert sort.call_count == 1


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
@pytest.mark.parametrize(
    "alias",
    [
        pytest.param(lambda edges: edges, id="itself"),
        pytest.param(lambda edges: edges.data, id="data"),
        pytest.param(lambda edges: edges.numpy(), id="numpy"),
        pytest.param(lambda edges: edges.T.T, id="view"),
    ],
)
def test_edits_in_place_are_seen(alias, dtype, inference):
    with torch.inference_mode(inference):
        edges = random_edges(9, 9, 30).to(dtype)
        assert_matches_dense(edges)
        alias(edges)[0, 7] = (int(edges[0, 7]) + 1) % 9
        assert_matches_dense(edges)
        alias(edges)[1, 3] = 99
        with pytest.raises(IndexError):
            assert_matches_dense(edges)


def test_backward_uses_the_edges_of_its_forward():
    x = torch.randn(9, 2, 8, requires_grad=True)
    edges = random_edges(9, 9, 30)
    expected = torch.autograd.grad(sparse_attention(x, x, x, edges.clone()).sum(), x)
    out = sparse_attention(x, x, x, edges)
    edges.zero_()
    assert_all_close(torch.autograd.grad(out.sum(), x), expected)


def test_a_pattern_from_inference_mode_serves_training():
    x = torch.randn(9, 2, 8, requires_grad=True)
    edges = random_edges(9, 9, 30)
    with torch.inference_mode():
        sparse_attention(x, x, x, edges)
    sparse_attention(x, x, x, edges).sum().backward()
    assert x.grad.any()


def test_a_pattern_keeps_its_own_edges_through_copies():
    edges = random_edges(9, 9, 30)
    original = edges.clone()
    pattern = AttentionPattern(edges, 9)
    edges.zero_()
    pattern.edge_index.zero_()
    for graph in (pattern, copy.deepcopy(pattern), pickle.loads(pickle.dumps(pattern))):
        assert_matches_dense(original, graph)


def test_a_cached_pattern_dies_with_its_tensor():
    edges = random_edges(9, 9, 30)
    pattern = weakref.ref(find_pattern(edges, 9, 9))
    assert pattern() is not None
    del edges
    gc.collect()
    assert pattern() is None


def test_too_many_nodes_are_refused():
    with pytest.raises(ValueError, match="2,147,483,647"):
        AttentionPattern(random_edges(9, 9, 3), 2**31)
