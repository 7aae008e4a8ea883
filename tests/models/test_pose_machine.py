import pytest
import torch

from meshgraph.models import PoseMachine
from meshgraph.nn import factorize
from meshgraph.weights import load_model, save_model

pytest.importorskip("timm")


@pytest.fixture(scope="module")
def machine():
    return PoseMachine(channels=32).eval()


@pytest.mark.parametrize("size, cells", [((1, 1), (1, 1)), ((37, 70), (5, 9)), ((64, 32), (8, 4))])
@torch.no_grad()
def test_any_size_and_fewer_stages(machine, size, cells):
    images = torch.rand(2, 3, *size)
    every_stage = machine.every_stage(images)
    two_stages = machine(images, stages=2)

    rows, columns = cells
    assert len(every_stage) == 6
    assert two_stages.heatmaps.shape == (2, 18, rows, columns)
    assert two_stages.fields.shape == (2, 38, rows, columns)
    assert torch.equal(two_stages.fields, every_stage[1].fields[..., :rows, :columns])


def test_too_many_stages_are_refused(machine):
    with pytest.raises(ValueError, match="stages must be from 1 to 6"):
        machine(torch.rand(1, 3, 32, 32), stages=7)


def test_every_stage_and_only_the_chosen_trunk_layers_learn():
    trunk = {"name": "mobilenetv2_100", "train_from": "blocks.5", "levels": [2, 3, 4]}
    machine = PoseMachine(trunk, channels=32).train()
    running_mean = machine.backbone.net.bn1.running_mean.clone()

    every_stage = machine.every_stage(torch.rand(2, 3, 64, 64))
    loss = sum(maps.logits.sum() + maps.fields.sum() for maps in every_stage)
    loss.backward()

    for name, parameter in machine.named_parameters():
        is_in_trunk = name.startswith("backbone.net.")
        is_chosen = name.startswith(("backbone.net.blocks.5", "backbone.net.blocks.6"))
        assert (parameter.grad is not None) == (is_chosen or not is_in_trunk), name
    assert torch.equal(machine.backbone.net.bn1.running_mean, running_mean)


def test_a_factorized_checkpoint_opens_whole(machine, tmp_path):
    factorized = factorize(machine, {"stages.0.first": 0.25})
    path = tmp_path / "machine.safetensors"
    save_model(path, factorized)

    images = torch.rand(1, 3, 32, 32)
    assert torch.equal(load_model(path)(images).fields, factorized(images).fields)
