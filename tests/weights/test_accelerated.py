"""``meshgraph train`` trains and saves an accelerated copy. That must not show in the result."""

import pytest
import torch

from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.models import CropPoseNet, DeFormer, Lifter, PoseFrontEnd, PoseMachine
from meshgraph.nn import accelerate, factorize
from meshgraph.weights import describe, save_model

pytest.importorskip("timm")

KINDS = ["lifter", "pose machine", "factorized", "crop model", "deformer"]


def build(kind, body):
    lifter = Lifter(channels=16, blocks=1)
    if kind == "lifter":
        return lifter
    if kind == "crop model":
        return CropPoseNet(size=(56, 56), levels=[0, 1], rank=2, channels=16)

    machine = PoseMachine(channels=16, stages=1)
    if kind == "pose machine":
        return machine
    if kind == "factorized":
        return factorize(machine, {"stages.0.first": 0.5, "stages.0.second": 0.5})

    # The pipelines' loaders may hand over parts that are accelerated already.
    return DeFormer(
        body.coarsen(700),
        vertices=110,
        backbone=PoseFrontEnd(accelerate(machine, verbose=False)),
        start="lifted",
        lifter=accelerate(lifter, verbose=False),
        channels=16,
        heads=2,
        layers=1,
        feedforward=16,
    )


def take_a_step(model, inputs):
    torch.manual_seed(1)  # for dropout
    first_output = model(inputs)[0]
    first_output.square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=1e-3).step()


@pytest.mark.parametrize("kind", KINDS)
def test_an_accelerated_copy_trains_and_saves_as_the_model_does(kind, body, tmp_path):
    model = build(kind, body)
    inputs = torch.rand(4, 17, 3) if kind == "lifter" else torch.rand(2, 3, 56, 56)
    random_state = torch.get_rng_state()
    fast = accelerate(model, verbose=False)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert describe(fast) == describe(model)

    take_a_step(model, inputs)
    take_a_step(fast, inputs)
    save_model(tmp_path / "plain.safetensors", model)
    save_model(tmp_path / "fast.safetensors", fast)
    expected, _ = read_checkpoint(tmp_path / "plain.safetensors")
    found, _ = read_checkpoint(tmp_path / "fast.safetensors")
    torch.testing.assert_close(found, expected)
