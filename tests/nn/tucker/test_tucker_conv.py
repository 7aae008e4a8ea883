import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from meshgraph.nn import TuckerConv2d, factorize
from tests.reference import assert_all_close, with_gradients


@given(
    in_channels=st.integers(1, 14),
    out_channels=st.integers(1, 14),
    kernel_size=st.sampled_from([1, 3, (1, 3), (5, 2)]),
    stride=st.sampled_from([1, 2, (2, 1)]),
    dilation=st.integers(1, 2),
    padding=st.sampled_from([0, 1, (2, 1)]),
    padding_mode=st.sampled_from(["zeros", "reflect", "circular", "replicate"]),
    bias=st.booleans(),
)
def test_full_rank_reproduces_the_layer(**conv_arguments):
    conv = nn.Conv2d(**conv_arguments)
    layer = factorize(conv, 1.0)
    assert isinstance(layer, TuckerConv2d)

    x = torch.randn(2, conv.in_channels, 11, 12, requires_grad=True)
    exact = copy.deepcopy(conv).double()
    expected = with_gradients(exact(x.double()), [x])
    assert_all_close(with_gradients(layer(x), [x]), expected)
    with torch.no_grad():
        assert_all_close([layer(x), layer.weight], [expected[0], conv.weight])


@pytest.mark.parametrize("name", ["reduce", "core", "restore"])
@torch.no_grad()
def test_a_factor_with_a_replaced_forward_is_called(name):
    layer = TuckerConv2d(8, 8, 3, ranks=4, padding=1, bias=False)
    x = torch.randn(1, 8, 9, 9)
    before = layer(x)

    factor = layer.get_submodule(name)
    factor.forward = lambda x: 2 * nn.Conv2d.forward(factor, x)
    assert_all_close([layer(x)], [2 * before])
