"""Training, scoring and fine-tuning a crop model from the command line."""

import csv
import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from meshgraph.io.checkpoint import read_checkpoint
from tests.motions import write_bvh_folder
from tests.photos import write_coco
from tests.training.commands import run, weights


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
    model = ["model.net.levels=[0]", "model.net.channels=32"]
    renders = ["data.mocap=bvh", "data.train.cutouts.count=1"]
    schedule = ["optimizer.lr=5e-3", "steps=60", "+trainer.log_every_n_steps=1"]
    run(folder, "train", *SMALL, *model, *renders, *schedule)
    log = (folder / "runs/crop_pose/logs/version_0/metrics.csv").read_text().splitlines()
    losses = [float(row["loss"]) for row in csv.DictReader(log) if row["loss"]]
    assert np.mean(losses[-10:]) < losses[0] - 0.4

    final = "runs/crop_pose/final.safetensors"
    scoring = ["task=crop_pose", "data=crops", "data.root=photos", "task.trunk=."]
    run(folder, "evaluate", *scoring, f"checkpoint={final}", "report=scores.json")
    scores = json.loads((folder / "scores.json").read_text())
    assert 0 <= scores["ap"] <= scores["ap50"]
    assert 0.1 < scores["pck"] <= 1

    tuning = ["model=checkpoint", f"model.checkpoint={final}", "data.train.cutouts=null"]
    limits = ["steps=100000", "time_limit=1", "optimizer.lr=1e-5"]
    run(folder, "train", *SMALL, *tuning, *limits, "data.mocap=null", "output=tuned")
    before = weights(folder / "runs/crop_pose")["head.0.weight"].float()
    after = weights(folder / "tuned")["head.0.weight"].float()
    assert 0 < (after - before).abs().max() < 0.01
    _, metadata = read_checkpoint(folder / "tuned/last.safetensors")
    state = dict(metadata["trainer"]["dict"])
    assert state["global_step"] < 1000  # the time limit stopped it
