"""``meshgraph train`` and ``meshgraph evaluate``, run as a user runs them."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from meshgraph.io.checkpoint import read_checkpoint
from tests.datasets.test_datasets import write_h36m
from tests.motions import write_bvh_folder

pytest.importorskip("lightning")
pytest.importorskip("hydra")

ROOT = Path(__file__).parents[2]
SMALL = [
    "model.channels=32",
    "model.blocks=1",
    "model.context=[32,1]",
    "batch_size=16",
    "optimizer.warmup=2",
    "trainer.accelerator=cpu",
]
ENV = os.environ | {"OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return f"data.root={write_bvh_folder(tmp_path_factory.mktemp('bvh'))}"


def command(*words):
    return [sys.executable, "-m", "meshgraph", *words]


def run(folder, *words, succeeds=True):
    result = subprocess.run(command(*words), cwd=folder, env=ENV, text=True, capture_output=True)
    assert (result.returncode == 0) == succeeds and "Traceback" not in result.stderr, result.stderr
    return result.stdout + result.stderr


def weights(path):
    return read_checkpoint(path / "final.safetensors")[0]


def test_a_killed_run_resumes_exactly_and_another_cannot_overwrite_it(tmp_path, data):
    words = ["train", data, *SMALL, "steps=150", "validate_every=10", "+model.dropout=0.2"]
    run(tmp_path, *words, "output=whole")
    with subprocess.Popen(command(*words, "output=killed"), cwd=tmp_path, env=ENV) as process:
        while not (tmp_path / "killed/last.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed/final.safetensors").exists()
    assert "Restored all states" in run(tmp_path, *words, "output=killed")
    whole, resumed = weights(tmp_path / "whole"), weights(tmp_path / "killed")
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    assert (tmp_path / "killed/curves.png").exists()
    assert "holds a run with another seed" in run(
        tmp_path, *words, "output=whole", "seed=1", succeeds=False
    )


def test_two_processes_train_as_one_does(tmp_path, data):
    words = ["train", data, *SMALL, "steps=6", "validate_every=3", "trainer.precision=64-true"]
    run(tmp_path, *words, "output=one")
    assert "Starting with 2 processes" in run(tmp_path, *words, "output=two", "trainer.devices=2")
    torch.testing.assert_close(
        weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-6, rtol=0
    )


def test_a_sweep_in_mixed_precision(tmp_path, data):
    run(
        tmp_path,
        "train",
        "-m",
        "experiment=comparison",
        "model=mlp,semgcn,sgc,sgat",
        data,
        *SMALL[3:],
        "steps=3",
        "trainer.precision=bf16-mixed",
    )
    networks = [
        read_checkpoint(tmp_path / f"runs/comparison/{job}/best.safetensors")[1]["config"][
            "network"
        ]
        for job in range(4)
    ]
    assert networks == ["mlp", "semgcn", "sgat", "sgat"]


def test_the_papers_recipe_and_its_scores_by_action(tmp_path):
    write_h36m(tmp_path, [f"S{n}" for n in (1, 5, 6, 7, 8, 9, 11)])
    run(tmp_path, "train", "experiment=paper", "data.root=.", "steps=3")
    run(
        tmp_path,
        "evaluate",
        "data=h36m",
        "data.root=.",
        "checkpoint=runs/paper/last.safetensors",
        "report=scores.json",
    )
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["mpjpe_group_mean"] == pytest.approx(
        (scores["mpjpe/Eating"] + scores["mpjpe/Walking"]) / 2
    )
    assert "wrong skeleton" in run(tmp_path, "evaluate", "data=h36m", "data.root=.", succeeds=False)


def test_the_example_learns(tmp_path, data):
    words = [
        sys.executable,
        ROOT / "examples/train_lifter.py",
        data.partition("=")[2],
        *SMALL,
        "steps=300",
    ]
    output = subprocess.check_output(words, cwd=tmp_path, env=ENV, text=True)
    (line,) = [line for line in output.splitlines() if line.startswith("mpjpe ")]
    assert float(line.split()[1]) < 200  # every joint at the pelvis scores 450


@pytest.mark.parametrize(
    ("words", "message"), [([], "add data.root="), (["data.root=absent"], "no .bvh files")]
)
def test_bad_settings_are_named(tmp_path, words, message):
    assert message in run(tmp_path, "train", *words, succeeds=False)
