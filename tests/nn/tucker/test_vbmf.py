import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.nn.tucker.vbmf import vbmf_rank


@given(
    rows=st.integers(24, 90),
    columns=st.integers(24, 300),
    rank=st.integers(1, 8),
    noise=st.sampled_from([1e-4, 0.1, 0.7]),
    seed=st.integers(0, 99),
)
def test_it_finds_a_planted_rank(rows, columns, rank, noise, seed):
    torch.manual_seed(seed)
    left = torch.linalg.qr(torch.randn(rows, rank)).Q
    right = torch.linalg.qr(torch.randn(columns, rank)).Q
    matrix = (rows * columns) ** 0.5 * left @ right.T + noise * torch.randn(rows, columns)
    assert vbmf_rank(matrix) == rank
    assert vbmf_rank(1e-6 * matrix.T) == rank


@pytest.mark.parametrize(
    "matrix",
    [torch.zeros(8, 9), torch.ones(8, 9), torch.ones(1, 9), torch.eye(30), torch.randn(40, 300)],
)
def test_it_never_gives_zero(matrix):
    assert vbmf_rank(matrix) == 1
