"""The crop model, its adapted trunk and its decoding."""

import pytest
import torch
from safetensors.torch import save_file

from meshgraph.graphs import Skeleton
from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.keypoints.heatmaps import find_peaks, gaussian_maps
from meshgraph.models import CropPoseNet
from meshgraph.trunks import load_trunk
from meshgraph.weights import load_model, save_model

timm = pytest.importorskip("timm")

SKELETON = CropPoseNet.skeleton


@pytest.fixture
def model():
    """Two blocks, in which no norm, scale or update is the identity."""
    model = CropPoseNet(size=(56, 42), levels=[0, 1], rank=4, channels=16, drop_path=0.5)
    with torch.no_grad():
        for parameter in model.backbone.parameters():
            scale = 0.3 if parameter.dim() == 1 else 0.02
            parameter.add_(scale * torch.randn_like(parameter))
    return model.eval()


def test_the_joints_are_cocos_and_then_the_feet():
    assert SKELETON.names[:17] == Skeleton.named("coco17").names
    assert SKELETON.names[17:] == Skeleton.named("body25").names[19:]


@torch.no_grad()
def test_the_merged_trunk_is_timms_with_the_updates_added(model):
    backbone = model.backbone
    images = torch.rand(2, 3, 56, 42)
    merged = backbone(images)[0]

    vit = backbone.net.model
    vit.pos_embed += 0.05 * backbone.position_update
    names = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")
    scalings = (0.54, 0.6)
    for index, block in enumerate(vit.blocks):
        for name, update in zip(names, backbone.updates, strict=True):
            layer = block.get_submodule(name)
            layer.weight += scalings[index] * update.up[index] @ update.down[index]
            layer.weight *= 1 + update.gain[index]
            layer.bias += update.bias[index]

    x = (images - backbone.mean) / backbone.std
    levels = vit.forward_intermediates(x, indices=[0, 1], intermediates_only=True)
    expected = torch.cat([torch.layer_norm(level.movedim(1, -1), [384]) for level in levels], -1)
    torch.testing.assert_close(merged.movedim(1, -1), expected, atol=2e-4, rtol=1e-4)


def test_kept_weights_follow_a_new_state_dict(model):
    images = torch.rand(1, 3, 56, 42)
    other = CropPoseNet(**model.config).eval()
    assert not torch.allclose(other.predict(images), model.predict(images))
    other.load_state_dict(model.state_dict())
    torch.testing.assert_close(other.predict(images), model.predict(images))


def test_training_drops_paths_and_reaches_all_but_the_frozen_weights(model):
    maps = model.train()(torch.rand(1, 3, 56, 42).expand(8, -1, -1, -1))
    assert maps.log_heatmaps.std(0).max() > 1e-3
    (maps.log_heatmaps[..., 0, 0].sum() + maps.confidence_logits.sum()).backward()
    for name, parameter in model.named_parameters():
        learns = parameter.grad is not None and bool(parameter.grad.any())
        assert learns != name.startswith("backbone.net."), name


def test_a_checkpoint_holds_only_the_trained_weights(model, tmp_path):
    published = timm.create_model(model.backbone.name, img_size=(56, 42))
    save_file(published.state_dict(), tmp_path / "model.safetensors")
    load_trunk(model.backbone, tmp_path)

    path = tmp_path / "crops.safetensors"
    save_model(path, model)
    tensors, _ = read_checkpoint(path)
    assert not any("net." in key for key in tensors)

    loaded = load_model(path, kind=CropPoseNet, trunk=tmp_path)
    images = torch.rand(2, 3, 56, 42)
    torch.testing.assert_close(loaded.predict(images), model.predict(images))


def test_the_default_model_fits_in_12_megabytes():
    with torch.device("meta"):
        model = CropPoseNet()
    stored = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    assert stored * torch.float16.itemsize < 12e6


def test_peaks_are_found_to_a_hundredth_of_a_cell_beside_a_rival():
    points = 0.1 + 0.3 * torch.rand(50, 2)
    maps = gaussian_maps(points, 64, 48, 1.25) + 0.7 * gaussian_maps(points + 0.4, 64, 48, 1.25)
    peaks, _ = find_peaks(maps)
    error_in_cells = (peaks - points) * torch.tensor([48, 64])
    assert error_in_cells.abs().max() < 0.01


def test_mirror_averaging_treats_a_mirrored_crop_alike(model):
    images = torch.rand(2, 3, 56, 42)
    mirrored = model.predict(images.flip(-1), mirror=True)[:, SKELETON.mirrored]
    mirrored[..., 0] = 1 - mirrored[..., 0]
    torch.testing.assert_close(mirrored, model.predict(images, mirror=True), atol=1e-4, rtol=0)


def test_bad_sizes_are_named(model):
    with pytest.raises(ValueError, match=r"\[B, 3, 56, 42\]"):
        model(torch.zeros(1, 3, 42, 56))
    with pytest.raises(ValueError, match="multiples of 14"):
        CropPoseNet(size=(60, 42), levels=[0])
