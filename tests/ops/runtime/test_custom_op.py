"""An op that takes and returns records, by each of the routes that a call can take."""

from typing import NamedTuple

import pytest
import torch
from torch import Tensor
from torch.library import opcheck

from meshgraph.ops.runtime.custom_op import CustomOp


class Inputs(NamedTuple):
    x: Tensor
    count: int  # also the name of a method of every tuple
    with_terms_gradient: bool
    terms: list[Tensor]


class Result(NamedTuple):
    total: Tensor
    negated: Tensor


class GradientOfX(NamedTuple):
    x: Tensor


class AllGradients(NamedTuple):
    terms: list[Tensor]  # not in the order of the inputs
    x: Tensor


def run(inputs: Inputs) -> Result:
    return Result(total=inputs.count * inputs.x + sum(inputs.terms), negated=-inputs.x)


def keep_constants(ctx, inputs, result):
    assert isinstance(result, Result)
    ctx.count = inputs.count
    ctx.with_terms_gradient = inputs.with_terms_gradient
    ctx.num_terms = len(inputs.terms)


def differentiate(ctx, grad):
    grad_x = ctx.count * grad.total - grad.negated
    if ctx.with_terms_gradient:
        return AllGradients(terms=[grad.total] * ctx.num_terms, x=grad_x)
    return GradientOfX(grad_x)


example = CustomOp("example_for_tests", run, run, keep_constants, differentiate)

ROUTES = {
    "eager": example,
    "dispatcher": lambda inputs: Result(*example.op(*inputs)),
    "compiled": torch.compile(lambda inputs: example(inputs), fullgraph=True, backend="aot_eager"),
}


def leaf(value):
    return torch.tensor([value], requires_grad=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("with_terms_gradient", [True, False])
def test_results_and_gradients_go_by_name(route, with_terms_gradient):
    x = leaf(2.0)
    terms = [leaf(10.0), leaf(100.0)]
    result = ROUTES[route](Inputs(x, 3, with_terms_gradient, terms))
    assert result.total.item() == 116
    assert result.negated.item() == -2

    (5 * result.total + result.negated).backward()
    assert x.grad.item() == 14
    for term in terms:
        if with_terms_gradient:
            assert term.grad.item() == 5
        else:
            assert term.grad is None


def test_a_tensor_in_the_list_alone_makes_a_gradient():
    term = leaf(1.0)
    example(Inputs(torch.ones(1), 3, True, [term])).total.backward()
    assert term.grad.item() == 1


def test_opcheck():
    opcheck(example.op, tuple(Inputs(leaf(2.0), 3, True, [leaf(1.0), leaf(4.0)])))
