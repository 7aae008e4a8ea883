"""The kernel of batch normalisation and PReLU against PyTorch's own ops."""

import pytest
import torch

from meshgraph.ops.normalization import NormPReLUInputs, norm_prelu
from tests.reference import assert_all_close, with_gradients


@pytest.mark.parametrize("own_statistics", [True, False])
def test_kernel_equals_plain_twin(own_statistics):
    x = torch.randn(5, 30, 37, requires_grad=True)
    weight = torch.randn(37, requires_grad=True)
    bias = torch.randn(37, requires_grad=True)
    slope = torch.tensor([0.3], requires_grad=True)
    variance, mean = torch.var_mean(x.detach(), dim=(0, 1), correction=0)
    inputs = NormPReLUInputs(x, mean, variance, weight, bias, slope, 1e-5, own_statistics)

    leaves = [x, weight, bias, slope]
    found = with_gradients(norm_prelu(inputs, backend="cpu"), leaves)
    expected = with_gradients(norm_prelu(inputs, backend="torch"), leaves)
    assert_all_close(found, expected)
