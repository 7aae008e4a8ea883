"""The recipes for pictures, in their smallest form."""

import json

import pytest

from meshgraph.nn import tucker_ranks
from tests.motions import write_bvh_folder
from tests.photos import write_coco
from tests.training.commands import run, weights

pytest.importorskip("lightning")
pytest.importorskip("hydra")

SHORT = ["steps=2", "batch_size=2", "trainer.precision=32-true", "trainer.accelerator=cpu"]


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco") / "photos")


def test_train_factorize_fine_tune_and_evaluate(tmp_path, coco):
    root = f"data.root={coco}"
    train = ["train", root, "data.train.size=64", *SHORT]
    small_model = ["model.net.channels=32", "model.net.stages=2"]
    run(tmp_path, *train, "experiment=pose_mobile", *small_model, "workers=1")
    run(tmp_path, *train, "experiment=pose_fast")
    ranks = tucker_ranks(weights(tmp_path / "runs/pose_fast"))
    assert ranks["stages.1.second"] == (8, 8)

    evaluate = ["evaluate", "task=detection", "data=coco", root]
    run(tmp_path, *evaluate, "checkpoint=fast", "report=scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["pck"] > 0.5
    assert scores["spurious"] < 1
    assert 0 < scores["ap"] <= scores["ap50"]


def test_deformer_on_cached_features(tmp_path, coco):
    mocap = write_bvh_folder(tmp_path / "bvh")
    run(tmp_path, "train", "experiment=body_lifter", f"data.root={mocap}", *SHORT)

    data = [f"data.coco={coco}", f"data.mocap={mocap}", "data.size=56"]
    few_samples = ["cache.samples=64", "data.validation.most=2"]
    run(tmp_path, "train", "experiment=deformer", *data, *SHORT, *few_samples, "workers=1")

    evaluate = ["evaluate", "task=recovery", "data=bodies", *data, "data.test.most=3"]
    output = run(tmp_path, *evaluate, "checkpoint=runs/deformer/final.safetensors")
    assert "\nrenders/mpve " in output
    assert "\nrenders/layer1/pa_mpjpe " in output
    assert "\nrenders/mean_pose/edge_error " in output
    assert "\nphotos/pck " in output
    assert "photos/mpve" not in output
