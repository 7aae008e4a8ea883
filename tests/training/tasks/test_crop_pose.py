"""The crop model's loss and scores."""

import math

import numpy as np
import pytest
import torch

from meshgraph.datasets import read_coco
from meshgraph.datasets.detection.labels import Label
from meshgraph.datasets.detection.person_crops import Crops
from meshgraph.keypoints.heatmaps import gaussian_maps
from meshgraph.models.crop_pose import CropMaps
from meshgraph.training.tasks import crop_pose
from tests.photos import write_coco

HEIGHT = 64
WIDTH = 48
CELLS = HEIGHT * WIDTH
MIDDLE = torch.tensor([[[0.5, 0.5]]])


def one_joint(label):
    """A joint in the middle of a person who covers 400 of the cells."""
    area = torch.tensor([400 / CELLS])
    return Crops(images=None, points=MIDDLE, labels=torch.tensor([[label]]), areas=area)


def peak(shift=0.0, sigma=1.25):
    """A log heatmap whose peak is ``shift`` cells to the right of the middle."""
    maps = gaussian_maps(MIDDLE + torch.tensor([shift / WIDTH, 0]), HEIGHT, WIDTH, sigma)
    return maps.clamp(min=1e-30).log()


def test_the_heatmap_loss_is_a_gaussians_cross_entropy():
    entropy = math.log(2 * math.pi * math.e * 1.25**2)
    exact = one_joint(Label.EXACT)
    assert crop_pose.heatmap_loss(peak(), exact) == pytest.approx(entropy, abs=1e-4)
    assert crop_pose.heatmap_loss(peak(2.5), exact) == pytest.approx(entropy + 2, abs=1e-4)
    for label in (Label.ABSENT, Label.UNKNOWN):
        assert crop_pose.heatmap_loss(peak(2.5), one_joint(label)) == 0


def test_a_rough_joint_may_lie_anywhere_near_its_point():
    rough = one_joint(Label.ROUGH)
    assert crop_pose.heatmap_loss(peak(2.0, sigma=0.5), rough) < 1e-3
    uniform = torch.full((1, 1, HEIGHT, WIDTH), -math.log(CELLS))
    share_in_square = 8 * 8 / CELLS
    loss = crop_pose.heatmap_loss(uniform, rough)
    assert loss == pytest.approx(-math.log(share_in_square), abs=1e-4)


@pytest.mark.parametrize(
    ("label", "best"), [(Label.EXACT, math.exp(-0.5)), (Label.ABSENT, 0.0), (Label.UNKNOWN, 0.5)]
)
def test_confidence_is_pulled_to_the_oks(label, best):
    logit = torch.zeros(1, 1, requires_grad=True)
    # 4 cells are one deviation of the OKS: twice the sigma of 0.1, times the person's 20 cells.
    maps = CropMaps(peak(), MIDDLE + torch.tensor([0, 4 / HEIGHT]), logit)
    loss = crop_pose.confidence_loss(maps, one_joint(label), torch.tensor([0.1]))
    weight = 0.5 if label == Label.ABSENT else 1.0
    assert torch.autograd.grad(loss, logit)[0] == pytest.approx(weight * (0.5 - best), abs=1e-5)


def test_scores_of_known_keypoints(tmp_path, monkeypatch):
    photos = read_coco(write_coco(tmp_path / "photos"))
    found = np.stack([photo.keypoints[0] for photo in photos])
    found[..., 2] = 0.75
    monkeypatch.setattr(crop_pose, "keypoints_in_crops", lambda *_: found)
    scores = crop_pose.CropPoseTask().score(None, photos)
    assert scores["ap"] == pytest.approx(1)
    assert scores["pck"] == 1
    assert scores["calibration_error"] == pytest.approx(0.25)

    found[0] += [300, 0, -0.5]  # one of the four is far off, and less confident
    scores = crop_pose.CropPoseTask().score(None, photos)
    assert scores["ap"] == pytest.approx(0.75, abs=0.01)
    assert scores["pck"] == 0.75
