"""Where a backbone's weights may come from."""

import pytest
import torch
from safetensors.torch import save_file

from meshgraph.models import Backbone, PoseMachine
from meshgraph.trunks import load_pose_weights, load_trunk
from meshgraph.weights import load_model, save_model

timm = pytest.importorskip("timm")


@pytest.fixture(scope="module")
def resnet_weights():
    return timm.create_model("resnet18").state_dict()


@pytest.fixture
def checkpoint(tmp_path):
    """Of a pose machine with a frozen ResNet-18."""
    trunk = {"name": "resnet18.a1_in1k", "levels": [2, 3], "frozen": True}
    path = tmp_path / "machine.safetensors"
    save_model(path, PoseMachine(trunk, channels=32, stages=1))
    return path


def test_a_frozen_trunk_comes_from_a_folder(checkpoint, resnet_weights, tmp_path):
    assert checkpoint.stat().st_size < 1e6
    save_file(resnet_weights, tmp_path / "model.safetensors")
    loaded = load_model(checkpoint, trunk=tmp_path).backbone.net.conv1.weight
    assert torch.equal(loaded, resnet_weights["conv1.weight"].to(loaded))

    with pytest.raises(ValueError, match="does not hold the weights of mobilenetv2_100"):
        load_trunk(Backbone("mobilenetv2_100"), tmp_path)


def test_a_failed_download_says_what_to_fetch(checkpoint, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    advice = r"Fetch https://huggingface\.co/timm/resnet18\.a1_in1k/.*--trunk"
    with pytest.raises(OSError, match=advice):
        load_model(checkpoint)


def test_a_checkpoint_cannot_choose_a_download_or_a_file():
    with pytest.raises(ValueError, match="no model named"):
        Backbone("hf-hub:someone/model")
    with pytest.raises(ValueError, match="not an option"):
        Backbone("resnet18", checkpoint_path="weights.pth")


def test_weights_from_a_pose_network(resnet_weights, tmp_path):
    prefixed = {f"module.backbone.{key}": weight for key, weight in resnet_weights.items()}
    torch.save({"state_dict": prefixed}, tmp_path / "pose.pth")

    backbone = Backbone("resnet18")
    load_pose_weights(backbone, tmp_path / "pose.pth")
    for key, weight in backbone.net.state_dict().items():
        assert torch.equal(weight, resnet_weights[key])

    with pytest.raises(ValueError, match="holds only"):
        load_pose_weights(Backbone("resnet34"), tmp_path / "pose.pth")


def test_a_pose_networks_file_may_hold_only_tensors(tmp_path):
    backbone = Backbone("resnet18")
    torch.save({"state_dict": backbone}, tmp_path / "code.pth")
    with pytest.raises(ValueError, match="more than tensors"):
        load_pose_weights(backbone, tmp_path / "code.pth")
