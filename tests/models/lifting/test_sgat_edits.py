"""An accelerated SGATNet follows every edit that is made to it after its kernel has run."""

import copy

import pytest
import torch
from torch import nn

from meshgraph.graphs import Skeleton
from meshgraph.nn import SemanticGraphConv
from tests.models.lifting.sgat_pairs import assert_same_inference, kernel_calls, small_pair
from tests.reference import assert_all_close

MODULES = [
    "input",
    "input.conv",
    "input.norm",
    "input.activation",
    "blocks.0",
    "blocks.1.second",
    "blocks.1.gate",
    "blocks.1.gate.squeeze",
    "blocks.1.gate.activation",
    "blocks.1.gate.excite",
    "output",
]


def scaled_state(net):
    state = copy.deepcopy(net.state_dict())
    for tensor in state.values():
        if tensor.is_floating_point():
            tensor.mul_(0.8)
    return state


def take_an_optimiser_step(net):
    x = torch.randn(4, 16, 2).to(net.output.weight.dtype)
    net(x).square().mean().backward()
    torch.optim.SGD(net.parameters(), lr=0.01).step()


def replace_data(net):
    net.input.conv.logits.data = 3 * net.input.conv.logits.data


def transpose_in_the_same_memory(net):
    weight = net.blocks[0].first.conv.weight
    weight.data = weight.data.transpose(0, 2)


def broadcast_in_the_same_memory(net):
    variance = net.input.norm.running_var
    variance.data = variance.data[:1].expand(16)


def share_logits_between_channels(net):
    logits = net.output.logits
    logits.data = logits.data.flatten()[: len(logits)].unsqueeze(1)


def replace_output(net):
    edge_index = Skeleton.named("h36m16").edge_index
    net.output = SemanticGraphConv(16, 5, edge_index).to(net.output.weight.dtype)


def make_bias_a_plain_attribute(net):
    bias = 5 + net.output.bias.detach()
    del net.output.bias
    net.output.bias = bias


def make_gate_a_function(net):
    del net.blocks[0].gate
    net.blocks[0].gate = lambda x, edge_index: -x


def reverse_every_graph(net):
    for module in net.modules():
        if isinstance(module, SemanticGraphConv):
            module.edge_index.numpy()[:] = 15 - module.edge_index.numpy()


def reverse_one_graph(net):
    net.output.edge_index.numpy()[:] = 15 - net.output.edge_index.numpy()


def drop_running_statistics(net):
    net.input.norm.running_mean = None
    net.input.norm.running_var = None


def turn_dropout_on(net):
    net.input.training = True


def double_result(module, args, out):
    return 2 * out


KEEP_THE_KERNEL = {
    "optimiser step": take_an_optimiser_step,
    "write through .data": lambda net: net.input.conv.logits.data.mul_(3),
    "replace .data": replace_data,
    "load": lambda net: net.load_state_dict(scaled_state(net)),
    "load by assignment": lambda net: net.load_state_dict(scaled_state(net), assign=True),
    "move to shared memory": lambda net: net.share_memory(),
    "round to half": lambda net: net.to(torch.float16).to(torch.float32),
    "remove a bias": lambda net: setattr(net.output, "bias", None),
    "plain bias": make_bias_a_plain_attribute,
    "eps": lambda net: setattr(net.input.norm, "eps", 0.5),
    "replace the output": replace_output,
    "ReLU": lambda net: setattr(net.input, "activation", nn.ReLU()),
    "remove a gate": lambda net: setattr(net.blocks[0], "gate", None),
    "remove a block": lambda net: net.blocks.pop(1),
    "repeat a block": lambda net: net.blocks.append(net.blocks[0]),
    "edit every graph": reverse_every_graph,
}
NEED_THE_LAYERS = {
    "transpose": transpose_in_the_same_memory,
    "broadcast": broadcast_in_the_same_memory,
    "shared logits": share_logits_between_channels,
    "Tanh": lambda net: setattr(net.input, "activation", nn.Tanh()),
    "a slope for each channel": lambda net: setattr(net.input, "activation", nn.PReLU(16)),
    "remove a norm": lambda net: setattr(net.input, "norm", nn.Identity()),
    "batch statistics": drop_running_statistics,
    "gate function": make_gate_a_function,
    "gate method": lambda net: setattr(net.blocks[0].gate, "gate", lambda x, edge_index: 3),
    "edit one graph": reverse_one_graph,
    "train": lambda net: net.train(),
    "train a norm": lambda net: net.input.norm.train(),
    "dropout alone": turn_dropout_on,
    "pre-hook": lambda net: net.input.norm.register_forward_pre_hook(lambda _, args: -args[0]),
    "message hook": lambda net: net.output.register_message_forward_hook(double_result),
    "parametrization": lambda net: nn.utils.parametrizations.weight_norm(net.output),
}


def edited_pair(edit):
    fused, plain = small_pair()
    for net in (fused, plain.float()):
        torch.manual_seed(1)
        edit(net)
    return fused, plain.double()


@pytest.mark.parametrize("name", KEEP_THE_KERNEL)
def test_the_kernel_follows(name):
    fused, plain = edited_pair(KEEP_THE_KERNEL[name])
    with kernel_calls() as calls:
        assert_same_inference(fused, plain)
    assert calls.call_count == 1


@pytest.mark.parametrize("name", NEED_THE_LAYERS)
def test_the_layers_take_over(name):
    fused, plain = edited_pair(NEED_THE_LAYERS[name])
    with kernel_calls() as calls:
        assert_same_inference(fused, plain)
    assert not calls.called


@pytest.mark.parametrize("path", ["", *MODULES])
def test_a_replaced_forward_is_called(path):
    def wrap_forward(net):
        module = net.get_submodule(path)
        forward = module.forward
        module.forward = lambda *args: 2 * forward(*args)

    assert_same_inference(*edited_pair(wrap_forward))


@pytest.mark.parametrize("path", MODULES)
def test_a_hook_is_called_until_it_is_removed(path):
    fused, plain = small_pair()
    with (
        fused.get_submodule(path).register_forward_hook(double_result),
        plain.get_submodule(path).register_forward_hook(double_result),
    ):
        assert_same_inference(fused, plain)

    with kernel_calls() as calls:
        assert_same_inference(fused, plain)
    assert calls.call_count == 1


def test_a_global_hook_is_called():
    fused, plain = small_pair()
    with nn.modules.module.register_module_forward_hook(lambda module, args, out: out / 2):
        assert_same_inference(fused, plain)


def test_a_bias_that_was_none():
    fused, plain = edited_pair(KEEP_THE_KERNEL["remove a bias"])
    assert_same_inference(fused, plain)

    fused.output.bias = nn.Parameter(torch.ones(3))
    plain.output.bias = nn.Parameter(torch.ones(3, dtype=torch.float64))
    assert_same_inference(fused, plain)


@torch.no_grad()
def test_double_precision():
    fused, plain = small_pair()
    x = torch.randn(4, 16, 2, dtype=torch.float64)
    assert torch.equal(fused.double()(x), plain(x))
    with pytest.raises(TypeError, match=r"weights are torch\.float64"):
        fused(x.float())


@torch.no_grad()
def test_weights_that_are_lent_for_one_call():
    fused, plain = small_pair()
    x = torch.randn(4, 16, 2)
    found = torch.func.functional_call(fused, scaled_state(fused), x)
    expected = torch.func.functional_call(plain, scaled_state(plain), x.double())
    assert_all_close([found], [expected])
    assert_same_inference(fused, plain)
