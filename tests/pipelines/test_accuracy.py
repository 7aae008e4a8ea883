"""The bundled weights and the BVH export on the test splits."""

import tarfile
from pathlib import Path

import pytest

from meshgraph.datasets import CocoBodies, MixedBodies, MocapPoses, read_coco
from meshgraph.datasets.lifting.rigs import standard_joints
from meshgraph.io import read_bvh
from meshgraph.pipelines.lifting import load_lifter
from meshgraph.training.tasks.detection import DetectionTask
from meshgraph.training.tasks.lifting import LiftingTask
from meshgraph.training.tasks.recovery import RecoveryTask
from tests.pipelines.test_animation import export_error

METRES_PER_UNIT = 0.0564  # of the CMU motion capture
DOCS = Path(__file__).parents[2] / "docs"


def table_rows(page, start):
    """The cells of each table row in a page of the docs whose first cell begins with ``start``."""
    rows = []
    for line in (DOCS / page).read_text().splitlines():
        if line.startswith(f"| {start}"):
            rows.append(line.strip("|").split("|"))
    return rows


@pytest.fixture(scope="module")
def mocap_folder(user_files, tmp_path_factory):
    root = tmp_path_factory.mktemp("mocap")
    with tarfile.open(user_files.parent / "mocap.tar.xz") as archive:
        test_split = (member for member in archive if "mocap/test/" in member.name)
        archive.extractall(root, test_split, filter="data")
    return root / "mocap" / "test"


@pytest.fixture
def coco_folder(user_files):
    pytest.importorskip("timm")
    return user_files.parent / "coco" / "test"


@pytest.mark.parametrize(
    ("row", "options"),
    [("Exact", {}), ("Noise", {"noise": 0.01, "missing": 2}), ("Only", {"limbs_only": True})],
)
def test_the_model_card_gives_the_lifters_scores(mocap_folder, row, options):
    poses = MocapPoses(mocap_folder, unit=METRES_PER_UNIT, views=4, **options).fixed()
    scores = LiftingTask().score(load_lifter(), poses)

    (cells,) = table_rows("lifter.md", f"{row} ")
    documented = [float(cell) for cell in cells[-3:]]
    measured = [scores[name] for name in ("mpjpe", "pa_mpjpe", "limb_pa_mpjpe")]
    assert measured == pytest.approx(documented, abs=0.5)


def test_the_model_card_gives_the_fast_detectors_scores(coco_folder):
    pytest.importorskip("pycocotools")
    task = DetectionTask()
    scores = task.score(task.load("fast"), read_coco(coco_folder))

    cells = table_rows("pose-machine.md", "`fast` |")[-1]
    documented = [float(cell) for cell in cells[1:]]
    measured = [scores[name] for name in ("pck", "spurious", "ap", "ap50")]
    assert measured == pytest.approx(documented, abs=0.01)


def test_the_model_card_gives_deformers_score_on_photos(coco_folder, body):
    task = RecoveryTask(detailed=False)
    photos = CocoBodies(coco_folder, least_height=0.333)
    scores = task.score(task.load(None), MixedBodies({"photos": photos}, body, most=600))

    (cells,) = table_rows("deformer.md", "**The result")
    assert scores["photos/pck"] == pytest.approx(float(cells[1]), abs=0.01)


def test_exported_joints_are_within_a_centimetre(mocap_folder, tmp_path):
    total_error = 0
    num_frames = 0
    for path in mocap_folder.rglob("*.bvh"):
        joints = standard_joints(read_bvh(path), unit=METRES_PER_UNIT)[:, :17].double()
        total_error += len(joints) * export_error(joints, tmp_path / "a.bvh")
        num_frames += len(joints)

    mean_error = total_error / num_frames
    print(f"BVH export: {1e3 * mean_error:.1f} mm")
    assert mean_error < 0.01
