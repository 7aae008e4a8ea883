import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.library import opcheck

from meshgraph.ops.linear import cpu as matmul
from meshgraph.ops.linear import linear
from tests.reference import as_float64, assert_all_close, random_edges, with_gradients


@pytest.fixture(params=[True, False], ids=["own kernel", "torch.mm"], autouse=True, scope="module")
def _either_product(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matmul, "_BEATS_MKL", request.param)
        yield


@given(st.integers(0, 600), st.integers(0, 1200), st.integers(0, 150), st.booleans(), st.booleans())
def test_products_of_any_shape(rows, depth, columns, transposed, with_bias):
    a = (torch.randn(depth, rows).T if transposed else torch.randn(rows, depth)).requires_grad_()
    b = torch.randn(depth, columns, requires_grad=True)
    bias = torch.randn(columns, requires_grad=True) if with_bias else None
    exact = as_float64(a, b, bias)
    expected = exact[0] @ exact[1] + (exact[2] if with_bias else 0)
    assert_all_close(
        with_gradients(torch.ops.meshgraph.matmul(a, b, bias), [a, b, bias]),
        with_gradients(expected, exact),
    )


def test_linear_twice_differentiated():
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((3, 900, 70), (40, 70), (40,))]

    def penalty(function, args):
        (grad,) = torch.autograd.grad(function(*args).square().mean(), args[0], create_graph=True)
        return with_gradients(grad, args)

    assert "matmul" in repr(linear(*inputs).grad_fn.next_functions)
    assert_all_close(
        penalty(linear, inputs), penalty(torch.nn.functional.linear, as_float64(*inputs))
    )


def test_opcheck():
    def leaves(*shapes):
        return [torch.randn(shape, requires_grad=True) for shape in shapes]

    opcheck(torch.ops.meshgraph.matmul, leaves((7, 5), (5, 3), (3,)))
    opcheck(
        torch.ops.meshgraph.semantic_conv,
        (*leaves((2, 4, 3), (3, 2, 5), (9, 5), (5,)), random_edges(4, 4, 9)),
    )
