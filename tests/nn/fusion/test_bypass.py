"""Whatever a user does to a module must show in the result of a layer that could skip it."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as global_hooks
from torch.nn.utils import parametrize
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import Linear

from meshgraph.nn import SemanticGraphConv
from meshgraph.nn.fusion.normalization import normalize_and_activate
from meshgraph.nn.fusion.projection import project
from tests.reference import assert_all_close, dense_semantic_conv, randomize, with_gradients

CHANNELS = 8
ROWS = 2000  # enough for a projection to take the kernel
CHAIN = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])


class Block(nn.Module):
    """Three modules that fused ops stand in for."""

    def __init__(self):
        super().__init__()
        self.linear = Linear(CHANNELS, CHANNELS)
        self.norm = nn.BatchNorm1d(CHANNELS)
        self.activation = nn.PReLU()

    def forward(self, x):
        return normalize_and_activate(project(self.linear, x), self.norm, self.activation)

    def call_each(self, x):
        return self.activation(self.norm(self.linear(x)))


@pytest.fixture
def block():
    return randomize(Block()).eval()


@pytest.fixture
def x():
    return torch.randn(ROWS, CHANNELS, requires_grad=True)


@pytest.fixture(params=["linear", "norm", "activation"])
def part(request, block):
    return getattr(block, request.param)


def output_and_gradient(function, x):
    return with_gradients(function(x), [x])


def assert_shows(block, x, before):
    """The block gives what its modules do, and that is no longer what it gave ``before``."""
    found = output_and_gradient(block, x)
    assert_all_close(found, output_and_gradient(block.call_each, x))
    with pytest.raises(AssertionError):
        assert_all_close(found, before)


@pytest.fixture
def before(block, x):
    return output_and_gradient(block, x)


def test_untouched_modules_are_bypassed(block, x):
    assert "matmul" in project(block.linear, x).grad_fn.name()
    assert "norm_prelu" in block(x).grad_fn.name()
    assert_all_close(output_and_gradient(block, x), output_and_gradient(block.call_each, x))


def double_first(tensors):
    return (2 * tensors[0],)


HOOKS = {
    "forward": lambda module, inputs, output: 2 * output,
    "forward_pre": lambda module, inputs: double_first(inputs),
    "full_backward": lambda module, grad_inputs, grad_outputs: double_first(grad_inputs),
    "full_backward_pre": lambda module, grad_outputs: double_first(grad_outputs),
}


@pytest.mark.parametrize("kind", HOOKS)
def test_a_hook(block, part, x, before, kind):
    with getattr(part, f"register_{kind}_hook")(HOOKS[kind]):
        assert_shows(block, x, before)
    assert "norm_prelu" in block(x).grad_fn.name()


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_a_hook_on_all_modules(block, part, x, before, kind):
    def hook(module, *args):
        return HOOKS[kind](module, *args) if module is part else None

    with getattr(global_hooks, f"register_module_{kind}_hook")(hook):
        assert_shows(block, x, before)


def test_a_replaced_forward(block, part, x, before):
    original = part.forward
    part.forward = lambda x: 2 * original(x)
    assert_shows(block, x, before)


def test_a_subclass(block, part, x, before):
    class Doubled(type(part)):
        def forward(self, x):
            return 2 * super().forward(x)

    part.__class__ = Doubled
    assert_shows(block, x, before)


def test_a_parametrization(block, part, x, before):
    parametrize.register_parametrization(part, "weight", nn.Sigmoid())
    assert_shows(block, x, before)


class Doubling(torch.Tensor):
    """Like a quantised weight, it has its own versions of the functions that modules call."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if function in (nn.functional.linear, nn.functional.batch_norm, nn.functional.prelu):
            return 2 * result.as_subclass(torch.Tensor)
        return result


def test_a_tensor_subclass_as_a_parameter(block, part, x, before):
    part.weight = nn.Parameter(part.weight.detach().as_subclass(Doubling))
    assert_shows(block, x, before)


def test_a_tensor_subclass_as_a_buffer(block, x, before):
    block.norm.running_mean = block.norm.running_mean.as_subclass(Doubling)
    assert_shows(block, x, before)


def by_grad(function, x):
    return torch.func.grad(lambda x: function(x).sum())(x)


def by_vmap(function, x):
    return torch.func.vmap(function)(torch.stack([x, -x]))


def by_forward_ad(function, x):
    with forward_ad.dual_level():
        out = function(forward_ad.make_dual(x, torch.ones_like(x)))
        return forward_ad.unpack_dual(out).tangent


@pytest.mark.parametrize("transform", [by_grad, by_vmap, by_forward_ad])
def test_a_transform(block, x, transform):
    assert_all_close([transform(block, x)], [transform(block.call_each, x)])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
def test_tracing_and_export(block, x):
    traced = torch.jit.trace(block, x)
    exported = torch.export.export(block, (x,)).module()
    other = torch.randn_like(x)
    expected = block.call_each(other)
    assert_all_close([traced(other), exported(other)], [expected, expected])


@pytest.fixture
def conv():
    """With no bias, so that doubling the messages doubles the result."""
    return randomize(SemanticGraphConv(2, 4, CHAIN, bias=False))


def double_argument(name):
    """A pre-hook for a step whose last input is a dict of arguments."""

    def hook(module, inputs):
        *others, arguments = inputs
        return (*others, arguments | {name: 2 * arguments[name]})

    return hook


@pytest.mark.parametrize(
    ("kind", "hook"),
    [
        ("propagate_forward_pre", double_argument("alpha")),
        ("propagate_forward", HOOKS["forward"]),
        ("message_forward_pre", double_argument("alpha")),
        ("message_forward", HOOKS["forward"]),
        ("aggregate_forward", HOOKS["forward"]),
    ],
)
def test_a_hook_inside_message_passing(conv, kind, hook):
    x = torch.randn(3, 2)
    getattr(conv, f"register_{kind}_hook")(hook)
    assert_all_close([conv(x)], [2 * dense_semantic_conv(conv, x)])


def test_a_hook_before_aggregation(conv):
    def send_all_to_first_node(module, inputs):
        (arguments,) = inputs
        return (arguments | {"index": torch.zeros_like(arguments["index"])},)

    x = torch.randn(3, 2)
    conv.register_aggregate_forward_pre_hook(send_all_to_first_node)
    assert_all_close([conv(x)[0]], [dense_semantic_conv(conv, x).sum(0)])


def test_an_explainer(conv):
    x = torch.randn(3, 2)
    without_neighbours = copy.deepcopy(conv)
    nn.init.zeros_(without_neighbours.weight[:, 1])

    set_masks(conv, torch.zeros(CHAIN.shape[1]), CHAIN, apply_sigmoid=False)
    assert_all_close([conv(x, CHAIN)], [dense_semantic_conv(without_neighbours, x)])
    clear_masks(conv)
    assert_all_close([conv(x, CHAIN)], [dense_semantic_conv(conv, x)])


def test_another_aggregation():
    conv = randomize(SemanticGraphConv(2, 4, CHAIN, bias=False, aggr="mean"))
    x = torch.randn(3, 2)
    edges_with_loop = torch.tensor([[2], [3], [2]])
    assert_all_close([conv(x)], [dense_semantic_conv(conv, x) / edges_with_loop])
