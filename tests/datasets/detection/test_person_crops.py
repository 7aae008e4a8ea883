"""Crops for the top-down model: their geometry, their labels and their effects."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from meshgraph.datasets import Cutouts, PersonCrops, read_coco
from meshgraph.datasets.detection import crop_effects
from meshgraph.datasets.detection.crop_sources import Label
from meshgraph.datasets.detection.draws import Draws
from meshgraph.datasets.detection.feet import FEET, read_feet, write_feet
from meshgraph.datasets.detection.framing import Frames
from meshgraph.datasets.synthetic.cutouts import read_cutouts
from meshgraph.geometry.crops import Crop
from meshgraph.graphs import Skeleton
from tests.motions import write_bvh_folder

SKELETON = PersonCrops.skeleton
CPU = torch.device("cpu")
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


@pytest.fixture(scope="module")
def cutouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cutouts")
    return Cutouts(write_bvh_folder(folder / "bvh"), folder / "renders", count=1)


def test_frames_agree_with_crops():
    crop = Crop(30, 40, side=50, angle=0.6, mirrored=True)
    across, down = torch.tensor(crop.side * crop.axes.T).split(1)
    frames = Frames(torch.tensor([[30.0, 40.0]]), across, down)
    pixels = 80 * torch.rand(1, 9, 2, dtype=torch.float64)
    np.testing.assert_allclose(frames.inside(pixels), crop.inside(pixels.numpy()))
    assert frames.areas.item() == pytest.approx(-2500)


@pytest.mark.parametrize("photo_side", [448, 200])
def test_labels_follow_the_picture_and_change_sides_with_it(spots, photo_side):
    data = PersonCrops(spots, feet=spots.parent / "feet.json", photo_side=photo_side, effects=False)
    batch = data.batch(0, 0, 48)
    light = (batch.images - 0.55).clamp(min=0)
    x = (light.sum(2) * (torch.arange(168) + 0.5)).sum(-1)
    y = (light.sum(3) * (torch.arange(224) + 0.5)).sum(-1)
    seen = torch.stack([x, y], -1) / light.sum((2, 3))[..., None]
    joints = torch.tensor([SKELETON.index(name) for name in SPOTS])
    errors = {False: [], True: []}
    for spot, points, labels in zip(seen, batch.points, batch.labels, strict=True):
        if spot.isnan().any() or spot.min() < 15 or (spot > torch.tensor([153, 209])).any():
            continue
        # Red, green and blue turn the other way round in a mirrored crop.
        mirrored = bool(torch.linalg.det(spot[1:] - spot[0]) > 0)
        named = torch.tensor(SKELETON.mirrored)[joints] if mirrored else joints
        if (labels[named] == Label.EXACT).all():
            errors[mirrored].append((points[named] * torch.tensor([168, 224]) - spot).abs().max())
    for side in errors.values():
        assert len(side) > 5
        assert torch.stack(side).median() < 0.1  # pixels; a few spots are partly cut off


def test_joints_outside_are_absent_and_unlabelled_feet_follow_their_ankles(spots):
    assert SKELETON.names[17:] == FEET
    batch = PersonCrops(spots, size=(56, 42)).batch(0, 0, 64)
    exact = batch.labels == Label.EXACT
    assert batch.points[exact].min() >= 0 and batch.points[exact].max() <= 1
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
    assert first.images.min() >= 0 and first.images.max() <= 1
    assert (first.labels == Label.ROUGH).any(1).tolist() == [False] * 12 + [True] * 4


def test_a_batch_never_reads_a_value_back_from_its_device(spots, cutouts):
    """The meta device has no values, and refuses tensors that were left on the CPU."""
    data = PersonCrops(spots, cutouts=cutouts, size=(56, 42)).to("meta")
    with pytest.MonkeyPatch.context() as patch:
        generator = torch.Generator
        patch.setattr(torch, "Generator", lambda *_: generator())
        batch = data.batch(0, 0, 32)
    assert batch.images.shape == (32, 3, 56, 42)
    assert all(column.is_meta for column in batch)


def test_a_cutouts_joints_lie_on_its_body(cutouts):
    chunk = read_cutouts(cutouts.files[0])
    opacity = torch.max_pool2d(chunk["images"][..., 3].float(), 5, stride=1, padding=2)
    x, y = chunk["keypoints"].long().unbind(-1)
    assert opacity[torch.arange(64)[:, None], y, x].min() > 0
    assert (chunk["images"][..., :3] <= chunk["images"][..., 3:]).all()


def test_blur_smooths_without_moving_anything():
    images = torch.zeros(8, 3, 21, 21)
    images[..., 10, 10] = 1
    blurred = crop_effects.blur(images, Draws(CPU, 0))
    torch.testing.assert_close(blurred, blurred.flip(2, 3))
    torch.testing.assert_close(blurred.sum((2, 3)), torch.ones(8, 3))
    assert blurred.max() < 0.7


def test_a_cover_lies_on_its_centre():
    images = torch.arange(16.0).view(-1, 1, 1, 1).expand(-1, 3, 80, 60)
    centres = torch.tensor([0.25, 0.75]).expand(16, 2)
    changed = crop_effects.cover(images, centres, 1.0, 0.1, Draws(CPU, 0)) != images
    assert changed[:, 0, 60, 15].sum() > 10
    assert not changed[..., :48, :].any() and not changed[..., 27:].any()


def test_feet_for_other_photos_are_refused(spots, tmp_path):
    write_feet(tmp_path / "feet.json", {"other/0.png": np.ones((1, 6, 3))})
    with pytest.raises(ValueError, match="none of the photos"):
        read_feet(tmp_path / "feet.json", read_coco(spots))
    write_feet(tmp_path / "feet.json", {"photos/0.png": np.ones((2, 6, 3))})
    with pytest.raises(ValueError, match=r"shape \[1, 6, 3\]"):
        read_feet(tmp_path / "feet.json", read_coco(spots))
