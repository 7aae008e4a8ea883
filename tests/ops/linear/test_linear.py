"""The matrix product against float64, with our kernel and with PyTorch's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.library import opcheck

from meshgraph.ops.linear import cpu, linear
from tests.reference import as_float64, assert_all_close, with_gradients


@pytest.fixture(params=[True, False], ids=["own kernel", "torch.mm"], autouse=True, scope="module")
def _either_product(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "_BEATS_MKL", request.param)
        yield


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@given(
    rows=st.integers(0, 600),
    depth=st.integers(0, 1200),
    columns=st.integers(0, 150),
    transposed=st.booleans(),
    with_bias=st.booleans(),
)
def test_products_of_any_shape(rows, depth, columns, transposed, with_bias):
    left = torch.randn(depth, rows).T if transposed else torch.randn(rows, depth)
    left.requires_grad_()
    right = torch.randn(depth, columns, requires_grad=True)
    bias = torch.randn(columns, requires_grad=True) if with_bias else None
    found = with_gradients(torch.ops.meshgraph.matmul(left, right, bias), [left, right, bias])

    left, right, bias = as_float64(left, right, bias)
    product = left @ right + bias if with_bias else left @ right
    assert_all_close(found, with_gradients(product, [left, right, bias]))


def second_derivatives(function, x, weight, bias):
    loss = function(x, weight, bias).square().mean()
    (grad_x,) = torch.autograd.grad(loss, x, create_graph=True)
    return with_gradients(grad_x, [x, weight, bias])


def test_linear_twice_differentiated():
    inputs = leaves((3, 900, 70), (40, 70), (40,))
    assert "matmul" in repr(linear(*inputs).grad_fn.next_functions)

    found = second_derivatives(linear, *inputs)
    expected = second_derivatives(torch.nn.functional.linear, *as_float64(*inputs))
    assert_all_close(found, expected)


def test_opcheck():
    opcheck(torch.ops.meshgraph.matmul, leaves((7, 5), (5, 3), (3,)))
