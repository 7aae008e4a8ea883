"""Every backend of sparse attention against the dense float64 formula."""

import pytest
import torch

from meshgraph.ops import AttentionPattern, sparse_attention
from tests.backends import ATTENTION_BACKENDS, device_of
from tests.reference import (
    as_float64,
    assert_all_close,
    dense_attention,
    random_edges,
    with_gradients,
)

pytestmark = pytest.mark.parametrize("backend", ATTENTION_BACKENDS)


def features(backend, sources=9, targets=7, heads=2, channels=8, batch=(2,), dtype=torch.float32):
    shapes = [(*batch, nodes, heads, channels) for nodes in (targets, sources, sources)]
    return [torch.randn(shape).to(device_of(backend), dtype).requires_grad_() for shape in shapes]


def check(backend, q, k, v, edges, bias=None, scale=None):
    out = sparse_attention(q, k, v, edges.to(q.device), scale, bias, backend=backend)
    assert out.dtype == q.dtype
    exact = as_float64(q, k, v, bias)
    expected, _ = dense_attention(*exact[:3], edges, scale, exact[3])
    assert_all_close(with_gradients(out, [q, k, v, bias]), with_gradients(expected, exact), q.dtype)


@pytest.mark.parametrize(
    ("heads", "channels"), [(3, 1), (2, 8), (4, 24), (5, 7), (1, 64), (3, 128), (20, 2)]
)
def test_head_sizes(backend, heads, channels):
    check(backend, *features(backend, heads=heads, channels=channels), random_edges(9, 7, 30))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_dtypes(backend, dtype):
    if dtype == torch.float64 and backend not in ("torch", "cpu"):
        pytest.skip("Triton kernels accumulate in float32")
    bias = torch.randn(30, 2, dtype=dtype, device=device_of(backend), requires_grad=True)
    check(backend, *features(backend, channels=24, dtype=dtype), random_edges(9, 7, 30), bias)


@pytest.mark.parametrize("shape", [(30, 1), (30, 2), (3, 30, 2), (2, 3, 30, 2)])
def test_bias_and_batch_dimensions(backend, shape):
    bias = torch.randn(shape, device=device_of(backend), requires_grad=True)
    check(backend, *features(backend, batch=(2, 3)), random_edges(9, 7, 30), bias, scale=-0.7)


@pytest.mark.parametrize("nodes", [1, 17, 129, 445])
def test_node_counts_that_fill_no_block(backend, nodes):
    check(
        backend, *features(backend, nodes, nodes, batch=()), random_edges(nodes, nodes, 3 * nodes)
    )


def test_hubs_in_both_directions(backend):
    spokes, hub = torch.arange(700), torch.full((700,), 3)
    edges = torch.cat([torch.stack([spokes, hub]), torch.stack([hub, spokes])], 1)
    check(backend, *features(backend, 700, 700, batch=()), edges)


@pytest.mark.parametrize(
    ("sources", "targets", "batch"), [(0, 4, 2), (4, 0, 2), (4, 4, 0), (4, 4, 2)]
)
def test_nothing_to_attend_to_gives_zeros(backend, sources, targets, batch):
    inputs = features(backend, sources, targets, batch=(batch,))
    edges = torch.zeros(2, 0, dtype=torch.long, device=device_of(backend))
    results = with_gradients(sparse_attention(*inputs, edges, backend=backend), inputs)
    assert results[0].shape == inputs[0].shape
    assert not any(result.any() for result in results)


def test_huge_and_infinite_scores(backend):
    edges = random_edges(9, 7, 40)
    bias = torch.randint(-1, 2, (40, 2)) * 1e4
    bias[(edges[1] == 2) | (torch.rand(40) < 0.2)] = -torch.inf
    q, k, v = features(backend)
    bias = bias.to(q.device).requires_grad_()
    check(backend, q, k, v, edges, bias, scale=0.0)
    results = with_gradients(
        sparse_attention(q, k, v, edges.to(q.device), 1e4, bias, backend=backend), [q, k, v, bias]
    )
    assert all(result.isfinite().all() for result in results)
    assert not results[0][:, 2].any()


def test_nan_reaches_the_targets_that_attend_to_it(backend):
    q, k, v = (x.detach() for x in features(backend, batch=()))
    k[4] = torch.nan
    edges = random_edges(9, 7, 20).to(q.device)
    spoiled = sparse_attention(q, k, v, edges, backend=backend).isnan().flatten(1).any(1)
    assert spoiled.nonzero().flatten().tolist() == edges[1, edges[0] == 4].unique().tolist()


def test_strided_and_broadcast_inputs(backend):
    device = device_of(backend)
    packed = torch.randn(2, 9, 3, 2, 8, device=device, requires_grad=True)
    heads_first = torch.randn(2, 2, 9, 8, device=device, requires_grad=True).transpose(1, 2)
    every_other = torch.randn(2, 9, 2, 16, device=device, requires_grad=True)[..., ::2]
    shared = torch.randn(9, 2, 8, device=device, requires_grad=True)
    edges = random_edges(9, 9, 30).T.contiguous().T.int()
    bias = torch.randn(2, 30, device=device, requires_grad=True).T
    check(backend, *packed.unbind(2), edges, bias)
    check(backend, heads_first, every_other, shared, edges)
    check(backend, shared, heads_first, every_other, edges)


def test_gradient_of_a_plain_sum(backend):
    inputs, edges = features(backend), random_edges(9, 7, 30)
    exact = as_float64(*inputs)
    out = sparse_attention(*inputs, edges.to(device_of(backend)), backend=backend)
    expected = dense_attention(*exact, edges)[0]
    assert_all_close(
        torch.autograd.grad(out.sum(), inputs), torch.autograd.grad(expected.sum(), exact)
    )


@pytest.mark.parametrize("p", [0.0, 0.4, 1.0])
def test_weights_and_dropout(backend, p):
    if backend == "block":
        pytest.skip("the block kernel has no per-edge results")
    inputs, edges = features(backend), random_edges(9, 7, 40)
    result = sparse_attention(
        *inputs, edges.to(device_of(backend)), dropout_p=p, backend=backend, return_weights=True
    )
    dropped = (result.applied != 0).cpu().double() / (1 - p if p < 1 else 1)
    exact = as_float64(*inputs)
    expected = dense_attention(*exact, edges, dropped=dropped)
    assert_all_close(with_gradients(result[:2], inputs), with_gradients(expected, exact))
    assert abs((result.applied == 0).float().mean() - p) < (0.12 if 0 < p < 1 else 1e-9)


def test_a_seed_drops_the_same_edges_on_every_backend(backend):
    inputs, edges = features(backend), random_edges(9, 7, 40).to(device_of(backend))

    def run(name, seed):
        torch.manual_seed(seed)
        return with_gradients(sparse_attention(*inputs, edges, dropout_p=0.3, backend=name), inputs)

    assert_all_close(run(backend, 1), run("torch", 1))
    assert not torch.allclose(run(backend, 1)[0], run(backend, 2)[0])


def test_autocast(backend):
    q, k, v = features(backend)
    pattern = AttentionPattern(random_edges(9, 7, 30), (9, 7))
    with torch.autocast(q.device.type, torch.bfloat16):
        out = sparse_attention(q, k, v.bfloat16(), pattern, backend=backend)
    assert out.dtype == torch.bfloat16
    exact = as_float64(q, k, v)
    expected = dense_attention(*exact, pattern.edge_index)[0]
    assert_all_close(
        with_gradients(out, [q, k, v]), with_gradients(expected, exact), torch.bfloat16
    )
