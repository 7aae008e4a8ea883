"""The files in ``configs/`` name code that exists."""

from pathlib import Path

import pytest

from meshgraph.training.engine.task import Task
from tests.processes import ROOT

hydra = pytest.importorskip("hydra")
OmegaConf = pytest.importorskip("omegaconf").OmegaConf

CONFIGS = ROOT / "configs"


def choices(group):
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def compose(override):
    with hydra.initialize_config_dir(str(CONFIGS)):
        return hydra.compose("train", [override])


@pytest.mark.parametrize("experiment", choices("experiment"))
def test_every_experiment_composes_and_names_things_that_exist(experiment):
    config = compose(f"experiment={experiment}")
    lines = OmegaConf.to_yaml(config).splitlines()
    targets = [line.split()[-1] for line in lines if "_target_" in line]
    assert all(callable(hydra.utils.get_object(target)) for target in targets)
    assert Path(config.output).name == experiment


@pytest.mark.parametrize("task", choices("task"))
def test_every_task_has_what_the_loop_needs(task):
    config = compose(f"task={task}")
    task_class = hydra.utils.get_class(config.task._target_)
    assert isinstance(task_class(), Task)
