"""``meshgraph train`` and ``meshgraph evaluate``, run as a user runs them."""

import json
import subprocess
import sys
import time

import pytest
import torch

from meshgraph.io.checkpoint import read_checkpoint
from tests.datasets.lifting.test_datasets import write_h36m
from tests.motions import write_bvh_folder
from tests.processes import ROOT, environment, python, quiet_python

pytest.importorskip("lightning")
pytest.importorskip("hydra")

SMALL = [
    "model.channels=32",
    "model.blocks=1",
    "model.context=[32,1]",
    "batch_size=16",
    "optimizer.warmup=2",
    "trainer.accelerator=cpu",
]
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return f"data.root={write_bvh_folder(tmp_path_factory.mktemp('bvh'))}"


def run(folder, *words):
    return quiet_python(folder, "-m", "meshgraph", *words, **ONE_THREAD)


def refusal(folder, *words):
    result = python(folder, "-m", "meshgraph", *words, **ONE_THREAD)
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def weights(path):
    return read_checkpoint(path / "final.safetensors")[0]


def test_a_killed_run_resumes_exactly_and_another_cannot_overwrite_it(tmp_path, data):
    words = ["train", data, *SMALL, "steps=150", "validate_every=10", "+model.dropout=0.2"]
    run(tmp_path, *words, "output=whole")
    command = [sys.executable, "-m", "meshgraph", *words, "output=killed"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(**ONE_THREAD)) as process:
        while not (tmp_path / "killed/last.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed/final.safetensors").exists()
    assert "Resuming from" in run(tmp_path, *words, "output=killed")
    whole, resumed = weights(tmp_path / "whole"), weights(tmp_path / "killed")
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    assert (tmp_path / "killed/curves.png").exists()
    assert "holds a run with another seed" in refusal(tmp_path, *words, "output=whole", "seed=1")


def test_two_processes_with_workers_train_as_one_does(tmp_path, data):
    words = ["train", data, *SMALL, "steps=6", "validate_every=3", "trainer.precision=64-true"]
    run(tmp_path, *words, "output=one")
    output = run(tmp_path, *words, "output=two", "trainer.devices=2", "workers=1")
    assert output.count("Training on cpu in 2 processes") == 1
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
    assert "wrong skeleton" in refusal(tmp_path, "evaluate", "data=h36m", "data.root=.")


def test_the_example_learns(tmp_path, data):
    words = [
        ROOT / "examples/train_lifter.py",
        data.partition("=")[2],
        *SMALL,
        "steps=300",
    ]
    output = quiet_python(tmp_path, *words, **ONE_THREAD)
    (line,) = [line for line in output.splitlines() if line.startswith("mpjpe ")]
    assert float(line.split()[1]) < 200  # every joint at the pelvis scores 450


@pytest.mark.parametrize(("name", "setting"), [("train", "steps"), ("evaluate", "report")])
def test_help_lists_the_groups_and_the_overridden_settings(tmp_path, name, setting):
    output = run(tmp_path, name, f"{setting}=7", "--help")
    assert "task: crop_pose, detection, lifting, recovery" in output
    assert f"\n{setting}: 7\n" in output
    assert not list(tmp_path.iterdir())


def test_evaluate_sweeps(tmp_path, data):
    output = run(tmp_path, "evaluate", "-m", data, "data.test.noise=0,0.05")
    clean, noisy = (line.split()[1] for line in output.splitlines() if line.startswith("mpjpe "))
    assert float(clean) < float(noisy)


def test_a_users_own_class_can_be_a_target(tmp_path, data):
    (tmp_path / "mine.py").write_text(
        "from meshgraph.datasets import MocapPoses\n"
        "class Poses(MocapPoses):\n"
        "    def fixed(self):\n"
        "        print('my poses')\n"
        "        return super().fixed()\n"
    )
    assert "my poses" in run(tmp_path, "evaluate", data, "data.test._target_=mine.Poses")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "add data.root="),
        (["data.root=absent"], "no .bvh files"),
        (["step=3"], "Could not override 'step'"),
        (["model=absent"], "Could not find 'model/absent'"),
    ],
)
def test_bad_settings_are_named(tmp_path, words, message):
    assert message in refusal(tmp_path, "train", *words)
