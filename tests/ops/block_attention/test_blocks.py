"""The blocks that the block backend walks, and the order of nodes that makes them dense."""

import pytest
import torch

from meshgraph.ops import AttentionPattern, sparse_attention
from tests.backends import KERNEL_BACKENDS, device_of
from tests.reference import assert_all_close, random_edges

BLOCK = 16


def test_amd_reaches_the_papers_block_density(body):
    nodes = 6904
    windows = 432  # of 16 nodes, the last one partly empty
    edges = body.coarsen(6890).attention_graph().edge_index
    pattern = AttentionPattern(edges, nodes)
    assert torch.equal(pattern.order.sort().values, torch.arange(nodes))

    source, target = pattern.order.argsort()[edges]
    matrix = torch.zeros(windows * BLOCK, windows * BLOCK, dtype=torch.bool)
    matrix[source, target] = True
    block_has_edge = matrix.view(windows, BLOCK, windows, BLOCK).any(3).any(1)
    density = pattern.block_density()
    assert density.ordered == block_has_edge.double().mean()
    assert density.compacted < density.ordered <= 0.025 < density.given


def assert_holds_each_edge_once(blocks, edges):
    """``edges`` has the blocks' columns first, and then their rows."""
    mask_bits = (blocks.masks.unsqueeze(-1) >> torch.arange(BLOCK)) & 1
    block, column, row = mask_bits.nonzero().T.contiguous()
    window = torch.searchsorted(blocks.ptr, block, right=True) - 1
    edge_numbers = blocks.edges.view(-1, BLOCK, BLOCK)[block, column, row]
    assert sorted(edge_numbers.tolist()) == list(range(edges.shape[1]))

    held = torch.stack([blocks.columns[block, column], blocks.rows[window, row]])
    assert torch.equal(held.long(), edges[:, edge_numbers])


@pytest.mark.parametrize("sizes", [(40, 40), (50, 21)])
def test_blocks_hold_each_edge_once(sizes):
    edges = random_edges(*sizes, 400)
    pattern = AttentionPattern(edges, sizes)
    assert_holds_each_edge_once(pattern.target_blocks, edges)
    assert_holds_each_edge_once(pattern.source_blocks, edges.flip(0))


@pytest.mark.parametrize("backend", [name for name in KERNEL_BACKENDS if name != "triton"])
def test_a_model_can_permute_once(backend):
    device = device_of(backend)
    pattern = AttentionPattern(random_edges(40, 40, 120).to(device), 40)
    x = torch.randn(40, 1, 16, device=device)
    bias = torch.randn(120, 1, device=device)

    def two_layers(x, pattern, backend):
        for _ in range(2):
            x = sparse_attention(x, x, x, pattern, bias=bias, backend=backend)
        return x

    reordered = pattern.reordered()
    found = two_layers(x[pattern.order], reordered, backend)
    assert_all_close([found[pattern.order.argsort()]], [two_layers(x, pattern, "torch")])
    assert reordered.block_density().given == pattern.block_density().ordered
