import pytest
import torch

from meshgraph.ops import AttentionPattern, sparse_attention
from tests.backends import TRITON_BACKENDS, device_of
from tests.reference import assert_all_close, random_edges


def test_amd_reaches_the_papers_block_density(body):
    graph = body.coarsen(6890).attention_graph()
    pattern = AttentionPattern(graph.edge_index, 6904)
    density, matrix = pattern.block_density(), torch.zeros(6912, 6912, dtype=torch.bool)
    matrix[tuple(pattern.order.argsort()[graph.edge_index])] = True
    assert density.ordered == matrix.view(432, 16, 432, 16).any(3).any(1).double().mean()
    assert density.compacted < density.ordered <= 0.025 < density.given
    assert torch.equal(pattern.order.sort().values, torch.arange(6904))


@pytest.mark.parametrize("sizes", [(40, 40), (50, 21)])
def test_blocks_hold_each_edge_once(sizes):
    edges = random_edges(*sizes, 400)
    pattern = AttentionPattern(edges, sizes)
    for blocks, expected in (
        (pattern.target_blocks, edges),
        (pattern.source_blocks, edges.flip(0)),
    ):
        block, column, row = (
            (blocks.masks.unsqueeze(-1) >> torch.arange(16) & 1).nonzero().T.contiguous()
        )
        window = torch.searchsorted(blocks.ptr, block, right=True) - 1
        numbers = blocks.edges.view(-1, 16, 16)[block, column, row]
        assert sorted(numbers.tolist()) == list(range(400))
        assert torch.equal(
            torch.stack([blocks.columns[block, column], blocks.rows[window, row]]).long(),
            expected[:, numbers],
        )


@pytest.mark.parametrize("backend", ["cpu", *TRITON_BACKENDS[1:]])
def test_a_model_can_permute_once(backend):
    device = device_of(backend)
    pattern = AttentionPattern(random_edges(40, 40, 120).to(device), 40)
    x, bias, ordered = (
        torch.randn(40, 1, 16, device=device),
        torch.randn(120, 1, device=device),
        pattern.reordered(),
    )
    expected, found = x, x[pattern.order]
    for _ in range(2):
        expected = sparse_attention(
            expected, expected, expected, pattern, bias=bias, backend="torch"
        )
        found = sparse_attention(found, found, found, ordered, bias=bias, backend=backend)
    assert_all_close([found[pattern.order.argsort()]], [expected])
    assert ordered.block_density().given == pattern.block_density().ordered


@pytest.mark.skipif(not TRITON_BACKENDS, reason="needs Triton")
def test_opcheck_of_the_block_op():
    device = device_of("block")
    tensors = [
        torch.randn(shape, device=device, requires_grad=True)
        for shape in [(2, 9, 2, 8)] * 3 + [(2, 30, 2)]
    ]
    args = (*tensors[:3], random_edges(9, 9, 30).to(device), tensors[3], None, 0.5, 1.0)
    torch.library.opcheck(torch.ops.meshgraph.block_attention, args)
