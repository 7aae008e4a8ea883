"""The crop model's loss, scores and commands."""

import csv
import json
import math

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from meshgraph.datasets import read_coco
from meshgraph.datasets.detection.crop_sources import Label
from meshgraph.datasets.detection.person_crops import Crops
from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.keypoints.heatmaps import gaussian_maps
from meshgraph.models.crop_pose import CropMaps
from meshgraph.training.tasks import crop_pose
from tests.motions import write_bvh_folder
from tests.photos import write_coco
from tests.training.test_commands import run, weights

MIDDLE = torch.tensor([[[0.5, 0.5]]])


def one_joint(label):
    """A joint in the middle of a person who covers 400 of 64 x 48 cells."""
    return Crops(None, MIDDLE, torch.tensor([[label]]), torch.tensor([400 / 3072]))


def peak(shift=0.0, sigma=1.25):
    maps = gaussian_maps(MIDDLE + torch.tensor([shift / 48, 0]), 64, 48, sigma)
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
    uniform = torch.full((1, 1, 64, 48), -math.log(3072))
    assert crop_pose.heatmap_loss(uniform, rough) == pytest.approx(math.log(3072 / 64), abs=1e-4)


@pytest.mark.parametrize(
    ("label", "best"), [(Label.EXACT, math.exp(-0.5)), (Label.ABSENT, 0.0), (Label.UNKNOWN, 0.5)]
)
def test_confidence_is_pulled_to_the_oks(label, best):
    logit = torch.zeros(1, 1, requires_grad=True)
    maps = CropMaps(peak(), MIDDLE + torch.tensor([0, 4 / 64]), logit)  # off by 2 x 0.1 x 20 cells
    loss = crop_pose.confidence_loss(maps, one_joint(label), torch.tensor([0.1]))
    weight = 0.5 if label == Label.ABSENT else 1.0
    assert torch.autograd.grad(loss, logit)[0] == pytest.approx(weight * (0.5 - best), abs=1e-5)


def test_scores_of_known_keypoints(tmp_path, monkeypatch):
    photos = read_coco(write_coco(tmp_path / "photos"))
    found = np.stack([photo.keypoints[0] for photo in photos])
    found[..., 2] = 0.75
    monkeypatch.setattr(crop_pose, "keypoints_in_crops", lambda *_: found)
    scores = crop_pose.CropPoseTask().score(None, photos)
    assert scores["ap"] == pytest.approx(1) and scores["pck"] == 1
    assert scores["calibration_error"] == pytest.approx(0.25)
    found[0] += [300, 0, -0.5]
    scores = crop_pose.CropPoseTask().score(None, photos)
    assert scores["ap"] == pytest.approx(0.75, abs=0.01) and scores["pck"] == 0.75


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Photos, motion capture, and a trunk with random weights."""
    folder = tmp_path_factory.mktemp("crop_pose")
    write_coco(folder / "photos")
    write_bvh_folder(folder / "bvh")
    torch.manual_seed(0)
    trunk = pytest.importorskip("timm").create_model("vit_small_patch14_dinov2", img_size=56)
    save_file(trunk.state_dict(), folder / "model.safetensors")
    return folder


SMALL = [
    "experiment=crop_pose",
    "data.root=photos",
    "data.size=[56,42]",
    "model.trunk=.",
    "batch_size=8",
    "optimizer.warmup=2",
    "trainer.accelerator=cpu",
    "trainer.precision=32-true",
]


def test_train_evaluate_and_go_on_from_the_weights(folder):
    run(
        folder,
        "train",
        *SMALL,
        "model.net.levels=[0]",
        "model.net.channels=32",
        "data.mocap=bvh",
        "data.train.cutouts.count=1",
        "optimizer.lr=5e-3",
        "steps=60",
        "+trainer.log_every_n_steps=1",
    )
    log = (folder / "runs/crop_pose/logs/version_0/metrics.csv").read_text().splitlines()
    losses = [float(row["loss"]) for row in csv.DictReader(log) if row["loss"]]
    assert np.mean(losses[-10:]) < losses[0] - 0.4

    final = "runs/crop_pose/final.safetensors"
    scoring = ["task=crop_pose", "data=crops", "data.root=photos", "task.trunk=."]
    run(folder, "evaluate", *scoring, f"checkpoint={final}", "report=scores.json")
    scores = json.loads((folder / "scores.json").read_text())
    assert 0 <= scores["ap"] <= scores["ap50"] and 0.1 < scores["pck"] <= 1

    tuning = ["model=checkpoint", f"model.checkpoint={final}", "data.train.cutouts=null"]
    limits = ["steps=100000", "time_limit=1", "optimizer.lr=1e-5"]
    run(folder, "train", *SMALL, *tuning, *limits, "data.mocap=null", "output=tuned")
    before = weights(folder / "runs/crop_pose")["head.0.weight"].float()
    after = weights(folder / "tuned")["head.0.weight"].float()
    assert 0 < (after - before).abs().max() < 0.01
    state = dict(read_checkpoint(folder / "tuned/last.safetensors")[1]["trainer"]["dict"])
    assert state["global_step"] < 1000
