import copy

import pytest
import torch
from torch import nn

from meshgraph.nn.fusion.normalization import normalize_and_activate
from tests.reference import assert_all_close, randomize, with_gradients


@pytest.mark.parametrize("activation", [nn.ReLU, nn.PReLU])
@pytest.mark.parametrize("training", [True, False])
def test_equals_the_stock_modules(activation, training):
    fused = randomize(nn.Sequential(nn.BatchNorm1d(37), activation())).train(training)
    stock = copy.deepcopy(fused).double()
    x = (3 + torch.randn(301, 37)).requires_grad_()

    found = with_gradients(normalize_and_activate(x, *fused), [x, *fused.parameters()])
    expected = with_gradients(stock(x.double()), [x, *stock.parameters()])
    assert_all_close([*found, *fused.buffers()], [*expected, *stock.buffers()])

    assert torch.autograd.gradgradcheck(
        lambda x: normalize_and_activate(x, *stock), [x[:5].double()], fast_mode=True
    )
