import copy

import pytest
import torch

from meshgraph.models import Backbone, PoseMachine
from meshgraph.models.backbones import mobile_inference
from meshgraph.nn import TuckerConv2d, factorize
from meshgraph.trunks import load_pose_weights, load_trunk
from meshgraph.weights import load_model, save_model
from tests.reference import assert_all_close

timm = pytest.importorskip("timm")


@pytest.fixture(scope="module")
def machine():
    return PoseMachine(channels=32).eval()


@pytest.mark.parametrize("size", [(1, 1), (37, 70), (64, 32)])
def test_any_size_and_fewer_stages(machine, size):
    image = torch.rand(2, 3, *size)
    with torch.no_grad():
        stages, short = machine.every_stage(image), machine(image, stages=2)
    cells = tuple(-(-side // 8) for side in size)
    assert (
        len(stages) == 6
        and short.heatmaps.shape == (2, 18, *cells)
        and short.fields.shape == (2, 38, *cells)
    )
    assert torch.equal(short.fields, stages[1].fields[..., : cells[0], : cells[1]])
    with pytest.raises(ValueError, match="stages must be from 1 to 6"):
        machine(image, stages=7)


def test_fused_inference_equals_the_layers_in_float64(monkeypatch):
    from meshgraph.pipelines.detection import load_detector

    fast, image, fused, block = (
        load_detector("fast"),
        torch.rand(2, 3, 70, 101),
        [],
        mobile_inference._block,
    )
    monkeypatch.setattr(
        mobile_inference, "_block", lambda *args: fused.append(block(*args)) or fused[-1]
    )
    found = fast(image)
    assert len(fused) == 17 and all(x is not None for x in fused)
    assert sum(isinstance(m, TuckerConv2d) for m in fast.modules()) == 13
    exact = copy.deepcopy(fast).double()
    exact.backbone.net.register_forward_hook(lambda *_: None)  # timm's own forward
    assert_all_close([x / 10 for x in found], [x / 10 for x in exact(image.double())])


def test_every_stage_and_only_the_chosen_trunk_layers_learn():
    machine = PoseMachine(
        {"name": "mobilenetv2_100", "train_from": "blocks.5", "levels": [2, 3, 4]}, 32
    ).train()
    before = machine.backbone.net.bn1.running_mean.clone()
    sum(
        maps.logits.sum() + maps.fields.sum()
        for maps in machine.every_stage(torch.rand(2, 3, 64, 64))
    ).backward()
    learns = {name for name, p in machine.named_parameters() if p.grad is not None}
    assert learns == {
        n
        for n, _ in machine.named_parameters()
        if "net." not in n or n[13:21] in ("blocks.5", "blocks.6")
    }
    assert torch.equal(before, machine.backbone.net.bn1.running_mean)


def test_a_factorized_checkpoint_opens_whole(machine, tmp_path):
    small, image = factorize(machine, {"stages.0.first": 0.25}), torch.rand(1, 3, 32, 32)
    save_model(tmp_path / "a.safetensors", small)
    assert torch.equal(load_model(tmp_path / "a.safetensors")(image).fields, small(image).fields)


def test_a_frozen_trunk_comes_from_a_folder_or_the_error_says_what_to_fetch(tmp_path, monkeypatch):
    from safetensors.torch import save_file

    published = timm.create_model("resnet18").state_dict()
    save_file(published, tmp_path / "model.safetensors")
    machine = PoseMachine({"name": "resnet18.a1_in1k", "levels": [2, 3], "frozen": True}, 32, 1)
    save_model(path := tmp_path / "a.safetensors", machine)
    assert path.stat().st_size < 1e6
    loaded = load_model(path, trunk=tmp_path).backbone.net.conv1.weight
    assert torch.equal(loaded, published["conv1.weight"].to(loaded))
    with pytest.raises(ValueError, match="does not hold the weights of mobilenetv2_100"):
        load_trunk(Backbone("mobilenetv2_100"), tmp_path)

    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(
        OSError, match=r"Fetch https://huggingface\.co/timm/resnet18\.a1_in1k/.*--trunk"
    ):
        load_model(path)


def test_a_checkpoint_cannot_choose_a_download_or_a_file():
    with pytest.raises(ValueError, match="no model named"):
        Backbone("hf-hub:someone/model")
    with pytest.raises(ValueError, match="not an option"):
        Backbone("resnet18", checkpoint_path="weights.pth")


def test_backbone_weights_from_a_pose_network(tmp_path):
    theirs, ours = timm.create_model("resnet18").state_dict(), Backbone("resnet18")
    torch.save(
        {"state_dict": {f"module.backbone.{k}": v for k, v in theirs.items()}},
        tmp_path / "pose.pth",
    )
    load_pose_weights(ours, tmp_path / "pose.pth")
    assert all(torch.equal(value, theirs[key]) for key, value in ours.net.state_dict().items())
    with pytest.raises(ValueError, match="holds only"):
        load_pose_weights(Backbone("resnet34"), tmp_path / "pose.pth")
    torch.save({"state_dict": ours}, tmp_path / "code.pth")
    with pytest.raises(ValueError, match="more than tensors"):
        load_pose_weights(ours, tmp_path / "code.pth")
