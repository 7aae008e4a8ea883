"""Every backend of sparse attention against the dense float64 formula."""

import pytest
import torch

from meshgraph.ops import AttentionPattern, sparse_attention
from tests.backends import ATTENTION_BACKENDS, device_of
from tests.ops.attention.cases import check_dot_product, random_leaf, random_qkv
from tests.reference import (
    as_float64,
    assert_all_close,
    dense_attention,
    random_edges,
    with_gradients,
)

pytestmark = pytest.mark.parametrize("backend", ATTENTION_BACKENDS)


@pytest.mark.parametrize(
    ("heads", "channels"), [(3, 1), (2, 8), (4, 24), (5, 7), (1, 64), (3, 128), (20, 2)]
)
def test_head_sizes(backend, heads, channels):
    qkv = random_qkv(backend, heads=heads, channels=channels)
    check_dot_product(backend, *qkv, random_edges(9, 7, 30))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_dtypes(backend, dtype):
    if dtype == torch.float64 and backend not in ("torch", "cpu"):
        pytest.skip("Triton kernels accumulate in float32")
    bias = torch.randn(30, 2, dtype=dtype, device=device_of(backend), requires_grad=True)
    qkv = random_qkv(backend, channels=24, dtype=dtype)
    check_dot_product(backend, *qkv, random_edges(9, 7, 30), bias)


@pytest.mark.parametrize("shape", [(30, 1), (30, 2), (3, 30, 2), (2, 3, 30, 2)])
def test_bias_and_batch_dimensions(backend, shape):
    bias = random_leaf(backend, *shape)
    qkv = random_qkv(backend, batch=(2, 3))
    check_dot_product(backend, *qkv, random_edges(9, 7, 30), bias, scale=-0.7)


@pytest.mark.parametrize("nodes", [1, 17, 129, 445])
def test_node_counts_that_fill_no_block(backend, nodes):
    qkv = random_qkv(backend, sources=nodes, targets=nodes, batch=())
    check_dot_product(backend, *qkv, random_edges(nodes, nodes, 3 * nodes))


def test_hubs_in_both_directions(backend):
    to_hub = torch.stack([torch.arange(700), torch.full((700,), 3)])
    edges = torch.cat([to_hub, to_hub.flip(0)], 1)
    qkv = random_qkv(backend, sources=700, targets=700, batch=())
    check_dot_product(backend, *qkv, edges)


@pytest.mark.parametrize(
    ("sources", "targets", "batch"), [(0, 4, 2), (4, 0, 2), (4, 4, 0), (4, 4, 2)]
)
def test_nothing_to_attend_to_gives_zeros(backend, sources, targets, batch):
    query, key, value = random_qkv(backend, sources, targets, batch=(batch,))
    edges = torch.zeros(2, 0, dtype=torch.long, device=query.device)
    out = sparse_attention(query, key, value, edges, backend=backend)
    assert out.shape == query.shape
    assert not any(result.any() for result in with_gradients(out, [query, key, value]))


def test_huge_and_infinite_scores(backend):
    device = device_of(backend)
    masked_target = 2
    edges = random_edges(9, 7, 40)
    bias = torch.randint(-1, 2, (40, 2)) * 1e4
    bias[edges[1] == masked_target] = -torch.inf
    bias[torch.rand(40) < 0.2] = -torch.inf
    bias = bias.to(device).requires_grad_()
    qkv = random_qkv(backend)
    check_dot_product(backend, *qkv, edges, bias, scale=0.0)

    out = sparse_attention(*qkv, edges.to(device), scale=1e4, bias=bias, backend=backend)
    assert all(result.isfinite().all() for result in with_gradients(out, [*qkv, bias]))
    assert not out[:, masked_target].any()


def test_nan_reaches_the_targets_that_attend_to_it(backend):
    query, key, value = (x.detach() for x in random_qkv(backend, batch=()))
    key[4] = torch.nan
    edges = random_edges(9, 7, 20).to(query.device)
    source, target = edges
    out = sparse_attention(query, key, value, edges, backend=backend)
    has_nan = out.isnan().flatten(1).any(1)
    assert has_nan.nonzero().flatten().tolist() == target[source == 4].unique().tolist()


def test_strided_and_broadcast_inputs(backend):
    packed = random_leaf(backend, 2, 9, 3, 2, 8)
    heads_first = random_leaf(backend, 2, 2, 9, 8).transpose(1, 2)
    every_other = random_leaf(backend, 2, 9, 2, 16)[..., ::2]
    unbatched = random_leaf(backend, 9, 2, 8)
    edges = random_edges(9, 9, 30).T.contiguous().T.int()
    bias = random_leaf(backend, 2, 30).T
    check_dot_product(backend, *packed.unbind(2), edges, bias)
    check_dot_product(backend, heads_first, every_other, unbatched, edges)
    check_dot_product(backend, unbatched, heads_first, every_other, edges)


def test_gradient_of_a_plain_sum(backend):
    """The gradient that arrives has all strides 0."""
    qkv = random_qkv(backend)
    edges = random_edges(9, 7, 30)
    out = sparse_attention(*qkv, edges.to(device_of(backend)), backend=backend)

    exact_qkv = as_float64(*qkv)
    exact_out, _ = dense_attention(*exact_qkv, edges)
    expected = torch.autograd.grad(exact_out.sum(), exact_qkv)
    assert_all_close(torch.autograd.grad(out.sum(), qkv), expected)


@pytest.mark.parametrize(("p", "tolerance"), [(0.0, 1e-9), (0.4, 0.12), (1.0, 1e-9)])
def test_weights_and_dropout(backend, p, tolerance):
    if backend == "block":
        pytest.skip("the block kernel has no per-edge results")
    qkv = random_qkv(backend)
    edges = random_edges(9, 7, 40)
    out, weights, applied = sparse_attention(
        *qkv, edges.to(device_of(backend)), dropout_p=p, backend=backend, return_weights=True
    )
    share_dropped = (applied == 0).float().mean()
    assert abs(share_dropped - p) < tolerance

    kept = (applied != 0).cpu().double()
    exact_qkv = as_float64(*qkv)
    exact = dense_attention(*exact_qkv, edges, dropped=kept / (1 - p) if p < 1 else kept)
    assert_all_close(with_gradients([out, weights], qkv), with_gradients(exact, exact_qkv))


def test_a_seed_drops_the_same_edges_on_every_backend(backend):
    qkv = random_qkv(backend)
    edges = random_edges(9, 7, 40).to(device_of(backend))

    def run(backend, seed):
        torch.manual_seed(seed)
        return sparse_attention(*qkv, edges, dropout_p=0.3, backend=backend)

    expected = with_gradients(run("torch", seed=1), qkv)
    assert_all_close(with_gradients(run(backend, seed=1), qkv), expected)
    assert not torch.allclose(run(backend, seed=1), run(backend, seed=2))


def test_autocast(backend):
    query, key, value = random_qkv(backend)
    pattern = AttentionPattern(random_edges(9, 7, 30), (9, 7))
    with torch.autocast(query.device.type, torch.bfloat16):
        out = sparse_attention(query, key, value.bfloat16(), pattern, backend=backend)
    assert out.dtype == torch.bfloat16

    exact_qkv = as_float64(query, key, value)
    exact_out, _ = dense_attention(*exact_qkv, pattern.edge_index)
    expected = with_gradients(exact_out, exact_qkv)
    assert_all_close(with_gradients(out, [query, key, value]), expected, torch.bfloat16)
