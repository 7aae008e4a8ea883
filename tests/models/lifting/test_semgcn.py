import pytest
import torch

from meshgraph.models import SemGCN
from meshgraph.models.lifting.non_local import rectified_mix
from tests.reference import assert_all_close, with_gradients


@pytest.mark.parametrize(("non_local", "count"), [(False, 267_343), (True, 434_703)])
def test_published_sizes(non_local, count):
    net = SemGCN("h36m16", non_local=non_local)
    assert sum(parameter.numel() for parameter in net.parameters()) == count


def test_the_sorted_non_local_sum_equals_the_dense_one():
    query_scores = torch.randn(2, 50, 1, dtype=torch.float64, requires_grad=True)
    key_scores = torch.randn(2, 300, 1, dtype=torch.float64, requires_grad=True)
    values = torch.randn(2, 300, 4, dtype=torch.float64, requires_grad=True)
    inputs = [query_scores, key_scores, values]

    found = rectified_mix(query_scores, key_scores, values)
    expected = (query_scores + key_scores.mT).relu() @ values
    assert_all_close(with_gradients(found, inputs), with_gradients(expected, inputs), torch.float64)
