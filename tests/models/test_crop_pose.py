"""The crop model, its adapted trunk, its decoding, and keypoints in boxes."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from meshgraph.geometry.crops import Crop
from meshgraph.graphs import Skeleton
from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.keypoints.heatmaps import find_peaks, gaussian_maps
from meshgraph.models import CropPoseNet
from meshgraph.models.crop_pose import CropMaps
from meshgraph.pipelines.crop_keypoints import keypoints_in_boxes, keypoints_in_crops
from meshgraph.trunks import load_trunk
from meshgraph.weights import load_model, save_model

pytest.importorskip("timm")

SKELETON = CropPoseNet.skeleton


@pytest.fixture
def model():
    """Two blocks, in which no norm, scale or update is the identity."""
    model = CropPoseNet(size=(56, 42), levels=[0, 1], rank=4, channels=16, drop_path=0.5)
    with torch.no_grad():
        for parameter in model.backbone.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.3 if parameter.dim() == 1 else 0.02)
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
    for index, block in enumerate(vit.blocks):
        for name, update in zip(names, backbone.updates, strict=True):
            layer = block.get_submodule(name)
            layer.weight += (0.54, 0.6)[index] * update.up[index] @ update.down[index]
            layer.weight *= 1 + update.gain[index]
            layer.bias += update.bias[index]
    x = (images - backbone.mean) / backbone.spread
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
    whole = pytest.importorskip("timm").create_model(model.backbone.name, img_size=(56, 42))
    save_file(whole.state_dict(), tmp_path / "model.safetensors")
    load_trunk(model.backbone, tmp_path)
    save_model(tmp_path / "crops.safetensors", model)
    assert not any("net." in key for key in read_checkpoint(tmp_path / "crops.safetensors")[0])
    loaded = load_model(tmp_path / "crops.safetensors", kind=CropPoseNet, trunk=tmp_path)
    images = torch.rand(2, 3, 56, 42)
    torch.testing.assert_close(loaded.predict(images), model.predict(images))


def test_the_default_model_fits_in_12_megabytes():
    with torch.device("meta"):
        model = CropPoseNet()
    assert 2 * sum(p.numel() for p in model.parameters() if p.requires_grad) < 12e6


def test_peaks_are_found_to_a_hundredth_of_a_cell_beside_a_rival():
    points = 0.1 + 0.3 * torch.rand(50, 2)
    maps = gaussian_maps(points, 64, 48, 1.25) + 0.7 * gaussian_maps(points + 0.4, 64, 48, 1.25)
    assert ((find_peaks(maps)[0] - points) * torch.tensor([48, 64])).abs().max() < 0.01


def test_mirror_averaging_treats_a_mirrored_crop_alike(model):
    images = torch.rand(2, 3, 56, 42)
    mirrored = model.predict(images.flip(-1), mirror=True)[:, SKELETON.mirrored]
    mirrored[..., 0] = 1 - mirrored[..., 0]
    torch.testing.assert_close(mirrored, model.predict(images, mirror=True), atol=1e-4, rtol=0)


class SpotFinder(CropPoseNet):
    """Puts every joint at the crop's centre of brightness."""

    def forward(self, images):
        light = (images[:, 0].float() - 130).clamp(min=0)
        light = light / light.sum((1, 2), keepdim=True)
        x = (light.sum(1) * (torch.arange(168) + 0.5)).sum(1) / 168
        y = (light.sum(2) * (torch.arange(224) + 0.5)).sum(1) / 224
        points = torch.stack([x, y], -1)[:, None].expand(-1, 23, -1)
        return CropMaps(gaussian_maps(points, 64, 48, 1.25).log(), points, points[..., 0] * 0)


@pytest.mark.parametrize("mirror", [False, True])
def test_keypoints_come_back_in_the_pictures_pixels(mirror):
    finder = SpotFinder(levels=[0], rank=1).eval()
    picture = np.zeros((500, 640, 3), np.uint8)
    picture[185:225, 285:325] = 255
    boxes = [[260, 150, 340, 260], [100, 20, 630, 490]]
    found = keypoints_in_boxes(picture, boxes, finder, mirror)
    np.testing.assert_allclose(found, np.broadcast_to([305, 205, 0.5], (2, 23, 3)), atol=0.3)
    turned = Crop(290, 220, side=150, angle=0.7, mirrored=True)
    found = keypoints_in_crops([(Image.fromarray(picture), turned)], finder, mirror)
    np.testing.assert_allclose(found[0, 0, :2], [305, 205], atol=0.1)
    assert keypoints_in_boxes(picture, [], finder).shape == (0, 23, 3)


def test_bad_input_is_named(model):
    picture = np.zeros((50, 50, 3), np.uint8)
    with pytest.raises(ValueError, match=r"shape \[people, 4\]"):
        keypoints_in_boxes(picture, [0, 0, 9, 9], model)
    with pytest.raises(ValueError, match="x0 < x1"):
        keypoints_in_boxes(picture, [[9, 0, 9, 9]], model)
    with pytest.raises(ValueError, match=r"\[B, 3, 56, 42\]"):
        model(torch.zeros(1, 3, 42, 56))
    with pytest.raises(ValueError, match="multiples of 14"):
        CropPoseNet(size=(60, 42), levels=[0])
    with pytest.raises(ValueError, match="training mode"):
        keypoints_in_boxes(picture, [[0, 0, 9, 9]], model.train())
