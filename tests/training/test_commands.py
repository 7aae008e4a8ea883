"""``meshgraph train`` and ``meshgraph evaluate`` on lifters, run as a user runs them."""

import json
import subprocess
import sys
import time

import pytest
import torch

from meshgraph.io.checkpoint import read_checkpoint
from tests.datasets.lifting.test_h36m import write_h36m
from tests.motions import write_bvh_folder
from tests.processes import ROOT, environment, quiet_python
from tests.training.commands import ONE_THREAD, refusal, run, weights

pytest.importorskip("lightning")
pytest.importorskip("hydra")

SMALL_MODEL = ["model.channels=32", "model.blocks=1", "model.context=[32,1]"]
SMALL_RUN = ["batch_size=16", "optimizer.warmup=2", "trainer.accelerator=cpu"]
SMALL = [*SMALL_MODEL, *SMALL_RUN]


@pytest.fixture(scope="module")
def bvh_folder(tmp_path_factory):
    return write_bvh_folder(tmp_path_factory.mktemp("bvh"))


@pytest.fixture(scope="module")
def data(bvh_folder):
    """The override that names that folder."""
    return f"data.root={bvh_folder}"


def printed_mpjpes(output):
    rows = [line.split() for line in output.splitlines() if line.startswith("mpjpe ")]
    return [float(value) for _, value in rows]


def kill_once_written(path, folder, *arguments):
    """Runs a command in ``folder`` until ``path`` exists."""
    command = [sys.executable, "-m", "meshgraph", *arguments]
    with subprocess.Popen(command, cwd=folder, env=environment(**ONE_THREAD)) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()


def test_a_killed_run_resumes_exactly_and_another_cannot_overwrite_it(tmp_path, data):
    train = ["train", data, *SMALL, "steps=150", "validate_every=10", "+model.dropout=0.2"]
    run(tmp_path, *train, "output=whole")
    kill_once_written(tmp_path / "killed/last.safetensors", tmp_path, *train, "output=killed")
    assert not (tmp_path / "killed/final.safetensors").exists()

    assert "Resuming from" in run(tmp_path, *train, "output=killed")
    whole = weights(tmp_path / "whole")
    resumed = weights(tmp_path / "killed")
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    assert (tmp_path / "killed/curves.png").exists()

    assert "holds a run with another seed" in refusal(tmp_path, *train, "output=whole", "seed=1")


def test_two_processes_with_workers_train_as_one_does(tmp_path, data):
    train = ["train", data, *SMALL, "steps=6", "validate_every=3", "trainer.precision=64-true"]
    run(tmp_path, *train, "output=one")
    output = run(tmp_path, *train, "output=two", "trainer.devices=2", "workers=1")

    assert output.count("Training on cpu in 2 processes") == 1
    expected = weights(tmp_path / "one")
    torch.testing.assert_close(weights(tmp_path / "two"), expected, atol=1e-6, rtol=0)


def test_a_sweep_in_mixed_precision(tmp_path, data):
    sweep = ["-m", "experiment=comparison", "model=mlp,semgcn,sgc,sgat"]
    run(tmp_path, "train", *sweep, data, *SMALL_RUN, "steps=3", "trainer.precision=bf16-mixed")

    for job, network in enumerate(["mlp", "semgcn", "sgat", "sgat"]):
        _, metadata = read_checkpoint(tmp_path / f"runs/comparison/{job}/best.safetensors")
        assert metadata["config"]["network"] == network


def test_the_papers_recipe_and_its_scores_by_action(tmp_path):
    write_h36m(tmp_path, ["S1", "S5", "S6", "S7", "S8", "S9", "S11"])
    run(tmp_path, "train", "experiment=paper", "data.root=.", "steps=3")
    evaluate = ["evaluate", "data=h36m", "data.root=."]
    run(tmp_path, *evaluate, "checkpoint=runs/paper/last.safetensors", "report=scores.json")

    scores = json.loads((tmp_path / "scores.json").read_text())
    mean_of_actions = (scores["mpjpe/Eating"] + scores["mpjpe/Walking"]) / 2
    assert scores["mpjpe_group_mean"] == pytest.approx(mean_of_actions)
    assert "wrong skeleton" in refusal(tmp_path, *evaluate)  # that of the bundled lifter


def test_the_example_learns(tmp_path, bvh_folder):
    example = ROOT / "examples/train_lifter.py"
    output = quiet_python(tmp_path, example, bvh_folder, *SMALL, "steps=300", **ONE_THREAD)
    (mpjpe,) = printed_mpjpes(output)
    assert mpjpe < 200  # every joint at the pelvis scores 450


@pytest.mark.parametrize(("command", "setting"), [("train", "steps"), ("evaluate", "report")])
def test_help_lists_the_groups_and_the_overridden_settings(tmp_path, command, setting):
    output = run(tmp_path, command, f"{setting}=7", "--help")
    assert "task: crop_pose, detection, lifting, recovery" in output
    assert f"\n{setting}: 7\n" in output
    assert not list(tmp_path.iterdir())


def test_evaluate_sweeps(tmp_path, data):
    output = run(tmp_path, "evaluate", "-m", data, "data.test.noise=0,0.05")
    clean, noisy = printed_mpjpes(output)
    assert clean < noisy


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
    ("overrides", "message"),
    [
        ([], "add data.root="),
        (["data.root=absent"], "no .bvh files"),
        (["step=3"], "Could not override 'step'"),
        (["model=absent"], "Could not find 'model/absent'"),
    ],
)
def test_bad_settings_are_named(tmp_path, overrides, message):
    assert message in refusal(tmp_path, "train", *overrides)
