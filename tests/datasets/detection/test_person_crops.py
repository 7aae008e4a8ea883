"""Crops for the top-down model, and their labels."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from meshgraph.datasets import OnDevice, PersonCrops
from meshgraph.datasets.detection.feet import FEET, write_feet
from meshgraph.datasets.detection.labels import Label
from meshgraph.graphs import Skeleton

SKELETON = PersonCrops.skeleton
SPOTS = {"left_wrist": (250, 150), "right_wrist": (150, 170), "left_heel": (230, 260)}


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """A black photo with a red, a green and a blue spot on the joints of ``SPOTS``."""
    folder = tmp_path_factory.mktemp("spots") / "photos"
    folder.mkdir()
    image = Image.new("RGB", (400, 360))
    keypoints = np.zeros((23, 3))
    for (name, (x, y)), colour in zip(SPOTS.items(), ("#f00", "#0f0", "#00f"), strict=True):
        ImageDraw.Draw(image).rectangle([x - 6, y - 6, x + 5, y + 5], fill=colour)
        keypoints[SKELETON.index(name)] = [x, y, 2]
    keypoints[SKELETON.index("right_ankle")] = [180, 250, 2]
    image.save(folder / "0.png")

    person = {"keypoints": keypoints[:17].ravel().tolist(), "bbox": [140, 100, 120, 170]}
    labels = {
        "images": [{"id": 0, "file_name": "0.png", "height": 360}],
        "annotations": [person | {"image_id": 0, "category_id": 1}],
        "categories": [{"id": 1, "keypoints": Skeleton.named("coco17").names}],
    }
    folder.with_suffix(".json").write_text(json.dumps(labels))
    write_feet(folder.parent / "feet.json", {"photos/0.png": keypoints[None, 17:]})
    return folder


def spot_centres(images):
    """``[B, 3, 2]``: the pixels of the red, green and blue spots, or NaN for one that is unseen."""
    height, width = images.shape[2:]
    light = (images - 0.55).clamp(min=0)  # the padding is darker
    x = (light.sum(2) * (torch.arange(width) + 0.5)).sum(-1)
    y = (light.sum(3) * (torch.arange(height) + 0.5)).sum(-1)
    return torch.stack([x, y], -1) / light.sum((2, 3))[..., None]


@pytest.mark.parametrize("photo_side", [448, 200])
def test_labels_follow_the_picture_and_change_sides_with_it(spots, photo_side):
    data = PersonCrops(spots, feet=spots.parent / "feet.json", photo_side=photo_side, effects=False)
    batch = data.batch(0, 0, 48)
    size = torch.tensor([168, 224])
    joints = torch.tensor([SKELETON.index(name) for name in SPOTS])
    mirrored_joints = torch.tensor(SKELETON.mirrored)[joints]

    errors_by_mirroring = {False: [], True: []}
    crops = zip(spot_centres(batch.images), batch.points, batch.labels, strict=True)
    for centres, points, labels in crops:
        well_inside = (centres >= 15) & (centres <= size - 15)
        if not well_inside.all():
            continue
        # Red, green and blue turn the other way round in a mirrored crop.
        mirrored = bool(torch.linalg.det(centres[1:] - centres[0]) > 0)
        named = mirrored_joints if mirrored else joints
        if (labels[named] == Label.EXACT).all():
            errors_by_mirroring[mirrored].append((points[named] * size - centres).abs().max())

    for errors in errors_by_mirroring.values():
        assert len(errors) > 5
        assert torch.stack(errors).median() < 0.1  # pixels; a few spots are partly cut off


def test_joints_outside_are_absent_and_unlabelled_feet_follow_their_ankles(spots):
    assert SKELETON.names[17:] == FEET
    batch = PersonCrops(spots, size=(56, 42)).batch(0, 0, 64)
    exact = batch.labels == Label.EXACT
    assert batch.points[exact].min() >= 0
    assert batch.points[exact].max() <= 1
    assert set(exact.sum(1).tolist()) >= {2, 3}
    for side in ("left", "right"):
        ankle = exact[:, SKELETON.index(f"{side}_ankle")]
        heel = batch.labels[:, SKELETON.index(f"{side}_heel")]
        assert heel.tolist() == [Label.UNKNOWN if seen else Label.ABSENT for seen in ankle]


def test_a_batch_depends_on_its_seed_and_step_alone(spots, cutouts):
    data = PersonCrops(spots, cutouts=cutouts, size=(56, 42))
    first = data.batch(0, 3, 16)
    assert not torch.equal(data.batch(0, 4, 16).images, first.images)
    assert all(map(torch.equal, data.batch(0, 3, 16), first))
    assert first.images.min() >= 0
    assert first.images.max() <= 1
    is_render = (first.labels == Label.ROUGH).any(1)
    assert is_render.tolist() == [False] * 12 + [True] * 4


def test_a_batch_never_reads_a_value_back_from_its_device(spots, cutouts):
    """The meta device has no values, and refuses tensors that were left on the CPU."""
    data = PersonCrops(spots, cutouts=cutouts, size=(56, 42)).to("meta")
    assert isinstance(data, OnDevice)
    with pytest.MonkeyPatch.context() as patch:
        generator = torch.Generator  # the meta device has none of its own
        patch.setattr(torch, "Generator", lambda *_: generator())
        batch = data.batch(0, 0, 32)
    assert batch.images.shape == (32, 3, 56, 42)
    assert all(column.is_meta for column in batch)
