"""Runs, checkpoints and configs of 0.2.0 still work. ``release_0_2/README.md`` has the files."""

import pkgutil
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from meshgraph.io.checkpoint import read_checkpoint
from meshgraph.training.engine.migrations import MOVED_TARGETS, migrate
from meshgraph.weights import load_model
from tests.training.commands import refusal, run, weights

pytest.importorskip("lightning")
pytest.importorskip("hydra")
pytest.importorskip("timm")

RELEASE = Path(__file__).with_name("release_0_2")
OVERRIDES = yaml.safe_load((RELEASE / "commands.yaml").read_text())
RUNS = ["lifter", "pose_machine", "factorized", "deformer"]
OLD_LIFTING_TASK = "meshgraph.training.lifting.LiftingTask"

# Every _target_ in the configs of 0.2.0.
OLD_TARGETS = [
    "meshgraph.datasets.BodyPoses",
    "meshgraph.datasets.CocoBodies",
    "meshgraph.datasets.CocoPeople",
    "meshgraph.datasets.MetroBodies",
    "meshgraph.datasets.MixedBodies",
    "meshgraph.datasets.MocapPoses",
    "meshgraph.datasets.Pw3dBodies",
    "meshgraph.datasets.SyntheticBodies",
    "meshgraph.datasets.load_h36m",
    "meshgraph.datasets.load_mpi_inf_3dhp",
    "meshgraph.graphs.protocol.load_body",
    "meshgraph.models.DeFormer",
    "meshgraph.models.Lifter",
    "meshgraph.models.PoseFrontEnd",
    "meshgraph.models.PoseMachine",
    "meshgraph.pipelines.detection.load_detector",
    "meshgraph.pipelines.lifting.load_lifter",
    "meshgraph.training.detection.DetectionTask",
    "meshgraph.training.lifting.LiftingTask",
    "meshgraph.training.recovery.RecoveryTask",
    "meshgraph.training.starting.factorized",
    "meshgraph.training.starting.pretrained",
    "meshgraph.training.starting.resumed",
]


@pytest.fixture
def folder(tmp_path):
    """A copy of the runs and their data."""
    return shutil.copytree(RELEASE, tmp_path / "release")


def train_command(name):
    return ["train", *OVERRIDES["all"], *OVERRIDES[name], f"output={name}"]


def parameters(checkpoint):
    """Those of the checkpoint's model, as one vector."""
    model = load_model(checkpoint)
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("name", RUNS)
def test_an_old_checkpoint_gives_what_it_gave(name):
    example = load_file(RELEASE / name / "example.safetensors")
    model = load_model(RELEASE / name / "final.safetensors")
    with torch.no_grad():
        result = model(example["input"])
    output = result if name == "lifter" else result[0]  # heatmap logits, or vertices
    torch.testing.assert_close(output, example["output"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", RUNS)
def test_an_old_run_resumes_to_the_weights_of_an_unbroken_one(name, folder):
    (folder / name / "final.safetensors").unlink()
    assert "Resuming from" in run(folder, *train_command(name))
    assert weights(folder / name).keys() == weights(RELEASE / name).keys()

    # Adam turns the rounding errors of a gradient that should be 0 into whole steps, and those
    # differ between CPUs. So single weights may stray, but the sum must not.
    halfway = parameters(RELEASE / name / "last.safetensors")
    expected = parameters(RELEASE / name / "final.safetensors")
    found = parameters(folder / name / "final.safetensors")
    error = (found - expected).abs().sum()
    distance_trained = (expected - halfway).abs().sum()
    assert error < 0.03 * distance_trained


def test_an_old_run_still_refuses_other_settings(folder):
    message = refusal(folder, *train_command("lifter"), "task.loss=mse")
    assert "holds a run with another task;" in message


def test_an_override_may_name_an_old_target(folder):
    (folder / "lifter/final.safetensors").unlink()
    output = run(folder, *train_command("lifter"), f"task._target_={OLD_LIFTING_TASK}")
    assert "Resuming from" in output
    _, metadata = read_checkpoint(folder / "lifter/last.safetensors")
    assert metadata["settings"]["task"]["_target_"] == MOVED_TARGETS[OLD_LIFTING_TASK]


def test_a_users_config_may_name_an_old_target(folder):
    config = folder / "my_configs/task/mine.yaml"
    config.parent.mkdir(parents=True)
    config.write_text(f"_target_: {OLD_LIFTING_TASK}\n")
    output = run(folder, "evaluate", "--config-dir=my_configs", "task=mine", "data.root=bvh")
    assert output.startswith("mpjpe ")


@pytest.mark.parametrize("target", sorted({*OLD_TARGETS, *MOVED_TARGETS}))
def test_every_old_target_leads_to_code(target):
    migrated = migrate({"_target_": target})
    assert callable(pkgutil.resolve_name(migrated["_target_"]))


def test_only_targets_change_at_any_depth():
    settings = {"tasks": [{"_target_": OLD_LIFTING_TASK}], "note": OLD_LIFTING_TASK}
    expected = {"tasks": [{"_target_": MOVED_TARGETS[OLD_LIFTING_TASK]}], "note": OLD_LIFTING_TASK}
    assert migrate(settings) == expected
    assert settings["tasks"][0]["_target_"] == OLD_LIFTING_TASK
