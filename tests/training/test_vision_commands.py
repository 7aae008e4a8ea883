"""The recipes for pictures, in their smallest form."""

import json
from pathlib import Path

import pytest

from meshgraph.nn import tucker_ranks
from tests.motions import write_bvh_folder
from tests.photos import write_coco
from tests.processes import ROOT
from tests.training.test_commands import run, weights

SHORT = ["steps=2", "batch_size=2", "trainer.precision=32-true", "trainer.accelerator=cpu"]


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco") / "photos")


def test_train_factorize_fine_tune_and_evaluate(tmp_path, coco):
    data = [f"data.root={coco}", "data.train.size=64", *SHORT]
    run(
        tmp_path,
        "train",
        "experiment=pose_mobile",
        *data,
        "model.net.channels=32",
        "model.net.stages=2",
        "workers=1",
    )
    run(tmp_path, "train", "experiment=pose_fast", *data)
    assert tucker_ranks(weights(tmp_path / "runs/pose_fast"))["stages.1.second"] == (8, 8)
    run(
        tmp_path,
        "evaluate",
        "task=detection",
        "data=coco",
        data[0],
        "checkpoint=fast",
        "report=scores.json",
    )
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["pck"] > 0.5 and scores["spurious"] < 1 and 0 < scores["ap"] <= scores["ap50"]


def test_deformer_on_cached_features(tmp_path, coco):
    data = [f"data.coco={coco}", f"data.mocap={write_bvh_folder(tmp_path / 'bvh')}", "data.size=56"]
    run(tmp_path, "train", "experiment=body_lifter", f"data.root={tmp_path / 'bvh'}", *SHORT)
    run(
        tmp_path,
        "train",
        "experiment=deformer",
        *data,
        *SHORT,
        "cache.samples=64",
        "workers=1",
        "data.validation.most=2",
    )
    checkpoint = "checkpoint=runs/deformer/final.safetensors"
    out = run(
        tmp_path, "evaluate", "task=recovery", "data=bodies", *data, "data.test.most=3", checkpoint
    )
    assert all(
        f"\n{key} " in out
        for key in (
            "renders/mpve",
            "renders/layer1/pa_mpjpe",
            "renders/mean_pose/edge_error",
            "photos/pck",
        )
    )
    assert "photos/mpve" not in out


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs/experiment").glob("*.yaml")), ids=lambda path: path.stem
)
def test_every_experiment_composes_and_names_things_that_exist(path):
    import hydra
    from omegaconf import OmegaConf

    with hydra.initialize_config_dir(str(ROOT / "configs")):
        config = hydra.compose("train", [f"experiment={path.stem}"])
    lines = OmegaConf.to_yaml(config).splitlines()
    assert all(
        callable(hydra.utils.get_object(line.split()[-1])) for line in lines if "_target_" in line
    )
    assert Path(config.output).name == path.stem
