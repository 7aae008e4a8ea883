"""The bundled weights and the BVH export on the test splits."""

import tarfile
from pathlib import Path

import pytest
import torch

from meshgraph.datasets import CocoBodies, MixedBodies, MocapPoses, read_coco
from meshgraph.datasets.lifting.rigs import standard_joints
from meshgraph.io import read_bvh
from meshgraph.pipelines.lifting import load_lifter
from meshgraph.training.tasks.detection import DetectionTask
from meshgraph.training.tasks.lifting import LiftingTask
from meshgraph.training.tasks.recovery import RecoveryTask
from tests.pipelines.test_animation import export_error

UNIT = 0.0564
CARD = Path(__file__).parents[2] / "docs" / "lifter.md"


@pytest.fixture(scope="module")
def folder(user_files, tmp_path_factory):
    root = tmp_path_factory.mktemp("mocap")
    with tarfile.open(user_files.parent / "mocap.tar.xz") as archive:
        archive.extractall(root, (m for m in archive if "mocap/test/" in m.name), filter="data")
    return root / "mocap" / "test"


@pytest.mark.parametrize(
    ("row", "options"),
    [("Exact", {}), ("Noise", {"noise": 0.01, "missing": 2}), ("Only", {"limbs_only": True})],
)
def test_the_model_card_gives_the_lifters_scores(folder, row, options):
    (line,) = [line for line in CARD.read_text().splitlines() if line.startswith(f"| {row} ")]
    scores = LiftingTask().score(
        load_lifter(), MocapPoses(folder, unit=UNIT, views=4, **options).fixed()
    )
    found = [scores[name] for name in ("mpjpe", "pa_mpjpe", "limb_pa_mpjpe")]
    assert found == pytest.approx([float(cell) for cell in line.split("|")[-4:-1]], abs=0.5)


def test_the_model_card_gives_the_fast_detectors_scores(user_files):
    pytest.importorskip("timm"), pytest.importorskip("pycocotools")
    task, card = DetectionTask(), CARD.with_name("pose-machine.md").read_text()
    scores = task.score(task.load("fast"), read_coco(user_files.parent / "coco" / "test"))
    cells = [line for line in card.splitlines() if line.startswith("| `fast` |")][-1].split("|")
    found = [scores[name] for name in ("pck", "spurious", "ap", "ap50")]
    assert found == pytest.approx([float(cell) for cell in cells[2:-1]], abs=0.01)


def test_the_model_card_gives_deformers_score_on_photos(user_files, body):
    pytest.importorskip("timm")
    task, card = RecoveryTask(detailed=False), CARD.with_name("deformer.md").read_text()
    photos = CocoBodies(user_files.parent / "coco" / "test", least_height=0.333)
    scores = task.score(task.load(None), MixedBodies({"photos": photos}, body, most=600))
    (line,) = [line for line in card.splitlines() if line.startswith("| **The result")]
    assert scores["photos/pck"] == pytest.approx(float(line.split("|")[2]), abs=0.01)


def test_export(folder, tmp_path):
    clips = [
        standard_joints(read_bvh(path), unit=UNIT)[:, :17].double()
        for path in folder.rglob("*.bvh")
    ]
    errors = torch.stack([len(clip) * export_error(clip, tmp_path / "a.bvh") for clip in clips])
    mean = errors.sum() / sum(map(len, clips))
    print(f"BVH export: {1e3 * mean:.1f} mm")
    assert mean < 0.01
