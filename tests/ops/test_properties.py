"""Every kernel on random shapes."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.ops import AttentionPattern
from tests.backends import ATTENTION_BACKENDS, DEFORMABLE_BACKENDS
from tests.ops.attention.cases import (
    check_additive,
    check_dot_product,
    every_additive_score,
    random_leaf,
    random_qkv,
)
from tests.ops.deformable import test_deformable as deformable
from tests.reference import random_edges


@pytest.mark.parametrize("backend", ATTENTION_BACKENDS)
@given(
    sources=st.integers(1, 40),
    targets=st.integers(1, 40),
    num_edges=st.integers(0, 150),
    batch=st.sampled_from([(), (1,), (2,), (2, 1)]),
    bias_per=st.sampled_from([None, "edge", "head", "sample"]),
    scale=st.sampled_from([None, 0.7, -1.0, 0.0]),
)
def test_random_graphs(backend, sources, targets, num_edges, batch, bias_per, scale):
    torch.manual_seed(num_edges)
    heads = 2
    bias_shapes = {
        "edge": (num_edges, 1),
        "head": (num_edges, heads),
        "sample": (*batch, num_edges, heads),
    }
    bias = None if bias_per is None else random_leaf(backend, *bias_shapes[bias_per])
    qkv = random_qkv(backend, sources, targets, heads, batch=batch)
    edges = random_edges(sources, targets, num_edges)
    check_dot_product(backend, *qkv, edges, bias, scale)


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
    inputs = deformable.inputs(backend, sizes, batch, queries, heads, channels=8, points=points)
    deformable.check(backend, *inputs)


@every_additive_score
@given(
    sources=st.integers(1, 300),
    targets=st.integers(1, 40),
    num_edges=st.integers(0, 400),
    with_edge_term=st.booleans(),
    seed=st.integers(0, 99),
)
def test_additive_scores_on_any_graph(
    score_type, sources, targets, num_edges, with_edge_term, seed
):
    torch.manual_seed(seed)
    edges = random_edges(sources, targets, num_edges)
    check_additive("cpu", score_type, edges, sources, targets, with_edge_term=with_edge_term)


@given(nodes=st.integers(0, 700), num_edges=st.integers(0, 1500), seed=st.integers(0, 99))
def test_counting_sort_is_a_stable_sort_into_tiles(nodes, num_edges, seed):
    torch.manual_seed(seed)
    num_edges = num_edges if nodes else 0
    edges = (torch.rand(2, num_edges) ** 3 * nodes).long()  # the first nodes are hubs
    source, target = edges
    rows = AttentionPattern(edges, nodes).by_target

    targets = target.tolist()
    order = sorted(range(num_edges), key=lambda edge: targets[edge])
    assert rows.edge.tolist() == order
    assert torch.equal(rows.neighbour.long(), source[order])
    assert torch.equal(rows.ptr.diff().long(), torch.bincount(target, minlength=nodes))

    assert rows.tiles[0] == 0
    assert rows.tiles[-1] == nodes
    assert (rows.tiles.diff() > 0).all()
    edges_per_tile = rows.ptr[rows.tiles].diff()
    assert rows.largest_tile == max(edges_per_tile.tolist(), default=0)
