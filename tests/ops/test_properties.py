"""Every kernel on random shapes."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.ops import AttentionPattern
from tests.backends import ATTENTION_BACKENDS, DEFORMABLE_BACKENDS, device_of
from tests.ops.attention.test_additive_scores import SCORES
from tests.ops.attention.test_additive_scores import check as check_additive
from tests.ops.attention.test_attention import check, features
from tests.ops.deformable import test_deformable as deformable
from tests.reference import random_edges


@pytest.mark.parametrize("backend", ATTENTION_BACKENDS)
@given(
    sources=st.integers(1, 40),
    targets=st.integers(1, 40),
    count=st.integers(0, 150),
    batch=st.sampled_from([(), (1,), (2,), (2, 1)]),
    bias_dims=st.sampled_from([None, 0, 1, 2]),
    scale=st.sampled_from([None, 0.7, -1.0, 0.0]),
)
def test_random_graphs(backend, sources, targets, count, batch, bias_dims, scale):
    torch.manual_seed(count)
    shape = [(count, 1), (count, 2), (*batch, count, 2)][bias_dims or 0]
    bias = (
        None
        if bias_dims is None
        else torch.randn(shape, device=device_of(backend), requires_grad=True)
    )
    check(
        backend,
        *features(backend, sources, targets, batch=batch),
        random_edges(sources, targets, count),
        bias,
        scale,
    )


@pytest.mark.parametrize("backend", DEFORMABLE_BACKENDS)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=3),
    batch=st.integers(1, 3),
    queries=st.integers(1, 20),
    heads=st.integers(1, 3),
    points=st.integers(1, 3),
)
def test_random_maps(backend, sizes, batch, queries, heads, points):
    torch.manual_seed(queries)
    deformable.check(backend, *deformable.inputs(backend, sizes, batch, queries, heads, 8, points))


@SCORES
@given(
    st.integers(1, 300), st.integers(1, 40), st.integers(0, 400), st.booleans(), st.integers(0, 99)
)
def test_additive_scores_on_any_graph(score, sources, targets, count, term, seed):
    torch.manual_seed(seed)
    check_additive(
        "cpu", score, random_edges(sources, targets, count), [sources, targets], term=term
    )


@given(st.integers(0, 700), st.integers(0, 1500), st.integers(0, 99))
def test_counting_sort_is_a_stable_sort_into_tiles(nodes, count, seed):
    torch.manual_seed(seed)
    edges = (torch.rand(2, count if nodes else 0) ** 3 * nodes).long()
    rows = AttentionPattern(edges, nodes).by_target
    order = sorted(range(edges.shape[1]), key=edges[1].tolist().__getitem__)
    assert rows.edge.tolist() == order
    assert torch.equal(rows.neighbour.long(), edges[0, order])
    assert torch.equal(rows.ptr.diff().long(), torch.bincount(edges[1], minlength=nodes))
    assert rows.tiles[0] == 0 and rows.tiles[-1] == nodes and (rows.tiles.diff() > 0).all()
    assert rows.largest_tile == max(rows.ptr[rows.tiles].diff().tolist(), default=0)
