"""GAT's and GATv2's scores in every edge kernel, judged by the dense formula."""

import pytest
import torch

from meshgraph.ops.attention import attend
from meshgraph.ops.attention.scores import GAT, GAT_V2
from tests.backends import DEFORMABLE_BACKENDS as BACKENDS
from tests.backends import device_of
from tests.reference import (
    as_float64,
    assert_all_close,
    dense_additive,
    random_edges,
    with_gradients,
)

SCORES = pytest.mark.parametrize("score", [GAT, GAT_V2], ids=["gat", "gatv2"])


def check(
    backend,
    score,
    edges,
    sizes,
    shape=(2, 4),
    batch=(),
    term=False,
    dropout=0.0,
    slope=0.2,
    dtype=torch.float32,
):
    """With one size, the query is the value itself."""
    device = device_of(backend)

    def leaf(*size):
        return torch.randn(size).to(device, dtype).requires_grad_()

    v = leaf(*batch, sizes[0], *shape)
    q = leaf(*batch, sizes[1], *shape) if len(sizes) == 2 else None
    vectors = leaf(2 if score == GAT else 1, *shape)
    extra = leaf(edges.shape[1], *shape[: 1 if score == GAT else 2]) if term else None
    bias, features = (extra, None) if score == GAT else (None, extra)
    out, weights, applied = attend(
        v if q is None else q,
        v,
        v,
        edges.to(device),
        slope,
        bias,
        dropout,
        backend,
        True,
        score,
        vectors,
        features,
    )
    dropped = (applied != 0).cpu().double() / (1 - dropout) if dropout else None
    exact = Q, V, A, T = as_float64(q, v, vectors, extra)
    expected = dense_additive(V if Q is None else Q, V, edges, A, slope, T, dropped)
    assert_all_close(
        with_gradients([out, weights], [q, v, vectors, extra]),
        with_gradients(expected, exact),
        dtype,
    )


@SCORES
@pytest.mark.parametrize("backend", BACKENDS)
class TestEveryBackend:
    def test_one_tensor_for_all(self, backend, score):
        check(backend, score, random_edges(11, 11, 40), [11])

    def test_every_option_on_a_bipartite_batch(self, backend, score):
        check(backend, score, random_edges(7, 12, 30), [7, 12], (3, 24), (2,), True, 0.3, -0.1)

    def test_hubs(self, backend, score):
        edges = random_edges(20, 20, 200)
        edges[0, :70], edges[1, 100:180] = 3, 5
        check(backend, score, edges, [20], term=True)

    def test_no_edges(self, backend, score):
        check(backend, score, random_edges(4, 3, 0), [4, 3])


@SCORES
@pytest.mark.parametrize(
    "shape, dtype", [((8, 32), torch.float32), ((1, 1), torch.float64), ((2, 4), torch.bfloat16)]
)
def test_head_sizes_and_precisions(score, shape, dtype):
    check("cpu", score, random_edges(90, 90, 500), [90], shape, (2, 1), dtype=dtype)
