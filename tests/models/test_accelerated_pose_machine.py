"""Whatever is done to an accelerated pose machine, it gives what the plain one gives."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.models import Backbone, PoseMachine
from meshgraph.models.backbones import mobile_inference
from meshgraph.nn import TuckerConv2d, accelerate
from meshgraph.nn.fusion import convolutions
from meshgraph.weights import ASSETS, load_model, save_model
from tests.reference import assert_all_close

pytest.importorskip("timm")

BLOCKS = 17
BLOCK = "backbone.net.blocks.2.1"  # one with a residual connection
SKIPPED_MODULES = [
    "backbone.net.conv_stem",
    "backbone.net.bn1",
    "backbone.net.blocks.2",
    BLOCK,
    f"{BLOCK}.conv_dw",
    f"{BLOCK}.bn1",
    f"{BLOCK}.bn1.drop",
    f"{BLOCK}.bn1.act",
    f"{BLOCK}.se",
    f"{BLOCK}.drop_path",
    "lateral.1",
    "attention.qkv",
    "stages.0.first",
    "stages.0.first.core",
    "stages.0.activation",
    "stages.0.second",
    "head",
]


@pytest.fixture(scope="module")
def bundled():
    """The preset ``fast``: a MobileNet that trains from stride 16 on, and factorized stages."""
    return load_model(ASSETS / "pose_fast.safetensors", kind=PoseMachine)


@pytest.fixture
def plain(bundled):
    return copy.deepcopy(bundled)


@pytest.fixture
def fused(bundled):
    return accelerate(bundled, verbose=False)


@pytest.fixture
def images():
    return torch.rand(2, 3, 70, 101)


@pytest.fixture
def kernel_calls(monkeypatch):
    """The steps of each chain that the kernel has run."""
    calls = []
    convolution_chain = convolutions.convolution_chain

    def recording_chain(x, steps, residual):
        out = convolution_chain(x, steps, residual)
        if out is not None:
            calls.append(steps)
        return out

    for caller in (convolutions, mobile_inference):
        monkeypatch.setattr(caller, "convolution_chain", recording_chain)
    return calls


def count_blocks(kernel_calls):
    """Only MobileNet's blocks have batch norms."""
    return sum(steps[0].norm is not None for steps in kernel_calls)


def count_stages(kernel_calls):
    """Only a stage's first convolution ends in an activation."""
    return sum(steps[-1].low == 0 for steps in kernel_calls)


def assert_same_maps(found, expected, dtype=torch.float32):
    """Rounding adds up over many layers, so the maps are compared at a tenth of their size."""
    assert_all_close([maps / 10 for maps in found], [maps / 10 for maps in expected], dtype)


def assert_both_follow(edit, plain, fused, images):
    """``edit`` changes the result of the accelerated machine, just as it does the plain one's."""
    with torch.no_grad():
        before = fused(images)
        edit(plain)
        edit(fused)
        after = fused(images)
    assert not torch.allclose(after.logits, before.logits, atol=1e-3)
    # With a gradient for the images, no layer at all goes through the kernel.
    assert_same_maps(after, plain(images.clone().requires_grad_()))


@torch.no_grad()
def test_the_kernels_equal_the_layers_in_float64(plain, fused, images, kernel_calls):
    found = fused(images)
    assert count_blocks(kernel_calls) == BLOCKS
    assert count_stages(kernel_calls) == 6
    assert sum(isinstance(module, TuckerConv2d) for module in fused.modules()) == 13
    assert_same_maps(found, plain.double()(images.double()))


@torch.no_grad()
def test_a_plain_machine_fuses_nothing_across_layers(plain, images, kernel_calls):
    accelerate(plain, verbose=False)  # which works on a copy
    plain(images)
    assert count_blocks(kernel_calls) == 0
    assert count_stages(kernel_calls) == 0


def test_only_mobilenets_and_factorized_stages_are_fused():
    class OwnBackbone(Backbone):
        pass

    assert Backbone("mobilenetv2_050").fuse_inference()
    assert not Backbone("test_resnet").fuse_inference()
    assert not OwnBackbone("mobilenetv2_050").fuse_inference()
    assert not PoseMachine("test_resnet", channels=32).stages[0].fuse_inference()


@pytest.mark.parametrize("duplicate", [accelerate, copy.deepcopy])
@torch.no_grad()
def test_a_copy_stays_fused_and_has_its_own_weights(fused, images, kernel_calls, duplicate):
    expected = fused(images)
    twin = duplicate(fused)
    for parameter in fused.parameters():
        parameter.zero_()

    kernel_calls.clear()
    assert torch.equal(twin(images).fields, expected.fields)
    assert count_blocks(kernel_calls) == BLOCKS


def test_the_checkpoint_is_the_same(plain, fused, tmp_path):
    save_model(tmp_path / "plain.safetensors", plain)
    save_model(tmp_path / "fused.safetensors", fused)
    plain_tensors, plain_metadata = read_checkpoint(tmp_path / "plain.safetensors")
    fused_tensors, fused_metadata = read_checkpoint(tmp_path / "fused.safetensors")
    assert fused_metadata == plain_metadata
    torch.testing.assert_close(fused_tensors, plain_tensors, rtol=0, atol=0)


def test_training_gives_the_same_gradients_and_weights(plain, fused, images):
    def train_one_step(machine):
        torch.manual_seed(0)  # for dropout
        optimizer = torch.optim.SGD(machine.parameters(), lr=1e-3)
        with torch.enable_grad():
            machine.train()(images).logits.square().mean().backward()
        optimizer.step()
        machine.eval()

    assert_both_follow(train_one_step, plain, fused, images)
    for ours, theirs in zip(fused.parameters(), plain.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if ours.grad is not None:
            assert_all_close([ours.grad / 10], [theirs.grad / 10])


def test_frozen_blocks_train_in_float32_under_autocast(fused, images, kernel_calls):
    backbone = fused.backbone.train()
    frozen_map = backbone(images)[0]
    kernel_calls.clear()
    with torch.autocast("cpu", torch.bfloat16):
        maps = backbone(images)

    blocks = [block for stage in backbone.net.blocks for block in stage]
    frozen_blocks = sum(not block.conv_dw.weight.requires_grad for block in blocks)
    assert 0 < frozen_blocks == count_blocks(kernel_calls)
    assert torch.equal(maps[0], frozen_map)
    assert maps[-1].dtype == torch.bfloat16
    assert maps[-1].requires_grad


@pytest.mark.parametrize("assign", [False, True])
def test_a_new_state_dict_is_followed(plain, fused, images, assign):
    state = copy.deepcopy(plain.state_dict())
    state[f"{BLOCK}.bn3.running_mean"] += 1
    state["stages.0.first.core.weight"] *= 2
    assert_both_follow(
        lambda machine: machine.load_state_dict(state, assign=assign), plain, fused, images
    )


@torch.no_grad()
def test_float64_is_followed(plain, fused, images):
    fused(images)
    images = images.double()
    assert_same_maps(fused.double()(images), plain.double()(images), torch.float64)


def test_a_batch_norm_in_training_mode_is_followed(plain, fused, images):
    assert_both_follow(
        lambda machine: machine.get_submodule(f"{BLOCK}.bn2").train(), plain, fused, images
    )


@pytest.mark.parametrize("name", SKIPPED_MODULES)
def test_a_hook_is_called(plain, fused, images, name):
    def add_hook(machine):
        machine.get_submodule(name).register_forward_hook(lambda module, inputs, out: out / 2)

    assert_both_follow(add_hook, plain, fused, images)


@pytest.mark.parametrize("name", SKIPPED_MODULES)
def test_a_replaced_forward_is_called(plain, fused, images, name):
    def replace_forward(machine):
        module = machine.get_submodule(name)
        forward = module.forward
        module.forward = lambda x: forward(x) / 2

    assert_both_follow(replace_forward, plain, fused, images)


@pytest.mark.parametrize("name", SKIPPED_MODULES)
def test_a_replaced_submodule_is_called(plain, fused, images, name):
    def wrap(machine):
        machine.set_submodule(name, nn.Sequential(machine.get_submodule(name), nn.Tanh()))

    assert_both_follow(wrap, plain, fused, images)


def test_the_replaced_forward_of_timms_network_is_called(plain, fused, images):
    def replace_forward(machine):
        net = machine.backbone.net
        forward = net.forward
        net.forward = lambda x: forward(x.flip(-1))

    assert_both_follow(replace_forward, plain, fused, images)


@pytest.mark.parametrize("name", [f"{BLOCK}.conv_dw", f"{BLOCK}.bn3", "stages.0.first.core"])
def test_a_parametrization_is_followed(plain, fused, images, name):
    def clamp_weight(machine):
        module = machine.get_submodule(name)
        parametrize.register_parametrization(module, "weight", nn.Hardtanh(0, 0.01))

    assert_both_follow(clamp_weight, plain, fused, images)


class HalvingWeight(torch.Tensor):
    """Stands for a quantized weight, whose memory does not hold the numbers that it means."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        out = super().__torch_function__(function, types, args, kwargs)
        return out.as_subclass(torch.Tensor) / 2 if function is torch.conv2d else out


@pytest.mark.parametrize("name", [f"{BLOCK}.conv_dw", "stages.0.first.core"])
def test_a_tensor_subclass_is_followed(plain, fused, images, name):
    def wrap_weight(machine):
        conv = machine.get_submodule(name)
        conv.weight = nn.Parameter(conv.weight.detach().as_subclass(HalvingWeight))

    assert_both_follow(wrap_weight, plain, fused, images)


@torch.no_grad()
def test_a_child_that_a_block_never_calls_is_ignored(fused, images):
    expected = fused(images)
    fused.get_submodule(BLOCK).unused = nn.ReLU()
    fused.stages[0].second.unused = nn.ReLU()
    assert torch.equal(fused(images).fields, expected.fields)
