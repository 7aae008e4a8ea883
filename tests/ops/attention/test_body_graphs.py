"""The CPU's kernels on a body's graph, which is large enough for threads and prefetching."""

import torch
from torch.nn.functional import scaled_dot_product_attention

from meshgraph.ops import sparse_attention
from tests.ops.attention.cases import random_qkv
from tests.reference import as_float64, assert_all_close, with_gradients


def test_full_body_against_masked_dense_attention(body):
    graph = body.coarsen(6890).attention_graph()
    nodes = graph.num_nodes
    qkv = random_qkv(sources=nodes, targets=nodes, heads=1, channels=16, batch=(1,))
    found = with_gradients(sparse_attention(*qkv, graph.edge_index), qkv)

    source, target = graph.edge_index
    mask = torch.zeros(nodes, nodes, dtype=torch.bool)
    mask[target, source] = True
    exact_qkv = as_float64(*qkv)
    heads_first = [x.transpose(1, 2) for x in exact_qkv]
    exact_out = scaled_dot_product_attention(*heads_first, mask).transpose(1, 2)
    assert_all_close(found, with_gradients(exact_out, exact_qkv))


def test_bit_equal_across_runs_and_thread_counts(body):
    graph = body.attention_graph()
    qkv = random_qkv(sources=graph.num_nodes, targets=graph.num_nodes, heads=8, channels=32)

    def run(backend):
        return with_gradients(sparse_attention(*qkv, graph.edge_index, backend=backend), qkv)

    runs = []
    original_threads = torch.get_num_threads()
    try:
        for threads in (1, 2, 2, 5):
            torch.set_num_threads(threads)
            runs.append(run("auto"))
    finally:
        torch.set_num_threads(original_threads)

    first, *others = runs
    for other in others:
        assert all(map(torch.equal, other, first))
    assert_all_close(first, run("torch"))
