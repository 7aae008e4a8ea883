"""A run can start from an accelerated model, or from its checkpoint."""

import pytest
import torch
from safetensors.torch import save_file

from meshgraph.models import Backbone, Lifter, PoseMachine
from meshgraph.nn import accelerate, factorize, tucker_ranks
from meshgraph.training.starting import factorized, pretrained, resumed
from meshgraph.weights import save_model

pytest.importorskip("timm")


@pytest.fixture
def machine():
    return PoseMachine(channels=16, stages=1)


def assert_same_weights(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("source", ["trunk", "pose_weights"])
def test_pretrained_fills_an_accelerated_backbone(machine, source, tmp_path):
    donor = Backbone(**machine.backbone.config)
    path = tmp_path / "model.safetensors"
    save_file({key: x.contiguous() for key, x in donor.net.state_dict().items()}, path)

    fast = accelerate(machine, verbose=False)
    if source == "trunk":
        fast = pretrained(fast, trunk=tmp_path)
    else:
        fast = pretrained(fast, pose_weights=path)
    assert_same_weights(fast.backbone, donor)


def test_resumed_opens_an_accelerated_models_checkpoint_for_training(machine, tmp_path):
    save_model(tmp_path / "a.safetensors", accelerate(machine, verbose=False))
    model = resumed(tmp_path / "a.safetensors")
    assert model.training
    assert_same_weights(model, machine)


def test_resumed_finds_bundled_weights_by_name():
    assert isinstance(resumed("lifter.safetensors"), Lifter)


def test_acceleration_changes_no_factorization(machine, tmp_path):
    fast = accelerate(machine, verbose=False)
    save_model(tmp_path / "a.safetensors", fast)
    from_checkpoint = factorized(tmp_path / "a.safetensors", rank=0.5)
    ranks = tucker_ranks(from_checkpoint.state_dict())
    assert ranks["stages.0.first"] == (8, 8)

    expected = factorize(machine, ranks)
    torch.testing.assert_close(from_checkpoint.state_dict(), expected.state_dict())
    torch.testing.assert_close(factorize(fast, ranks).state_dict(), expected.state_dict())
