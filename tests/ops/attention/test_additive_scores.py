"""GAT's and GATv2's scores in every edge kernel, judged by the dense formula."""

import pytest
import torch

from tests.ops.attention.cases import EDGE_LIST_BACKENDS, check_additive, every_additive_score
from tests.reference import random_edges


@every_additive_score
@pytest.mark.parametrize("backend", EDGE_LIST_BACKENDS)
class TestEveryBackend:
    def test_one_tensor_for_all(self, backend, score_type):
        check_additive(backend, score_type, random_edges(11, 11, 40), sources=11)

    def test_every_option_on_a_bipartite_batch(self, backend, score_type):
        check_additive(
            backend,
            score_type,
            random_edges(7, 12, 30),
            sources=7,
            targets=12,
            head_shape=(3, 24),
            batch=(2,),
            with_edge_term=True,
            dropout_p=0.3,
            slope=-0.1,
        )

    def test_hubs(self, backend, score_type):
        edges = random_edges(20, 20, 200)
        edges[0, :70] = 3
        edges[1, 100:180] = 5
        check_additive(backend, score_type, edges, sources=20, with_edge_term=True)

    def test_no_edges(self, backend, score_type):
        check_additive(backend, score_type, random_edges(4, 3, 0), sources=4, targets=3)


@every_additive_score
@pytest.mark.parametrize(
    ("head_shape", "dtype"),
    [((8, 32), torch.float32), ((1, 1), torch.float64), ((2, 4), torch.bfloat16)],
)
def test_head_sizes_and_precisions(score_type, head_shape, dtype):
    edges = random_edges(90, 90, 500)
    check_additive(
        "cpu", score_type, edges, sources=90, head_shape=head_shape, batch=(2, 1), dtype=dtype
    )
