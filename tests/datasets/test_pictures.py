"""Photos with labels: COCO, renders, and the field's mesh datasets in their own layouts."""

import base64
import io
import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from meshgraph.datasets import (
    CocoBodies,
    CocoPeople,
    MetroBodies,
    MixedBodies,
    Pw3dBodies,
    SpinBodies,
    SyntheticBodies,
    read_coco,
)
from meshgraph.datasets.cached import CachedFeatures
from meshgraph.datasets.detection.coco_people import People
from meshgraph.datasets.recovery.bodies import LABELS
from meshgraph.datasets.recovery.training_body import load_body
from meshgraph.geometry import vertex_normals
from meshgraph.geometry.cameras import to_image
from meshgraph.models import Backbone
from meshgraph.training.keypoint_metrics import average_precision, count_photo
from meshgraph.training.tasks.detection import target_maps
from tests.graphs.test_smpl import SMPL, random_model
from tests.motions import write_bvh_folder
from tests.photos import write_coco


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco") / "photos")


def test_coco_is_read_by_name_and_split(coco, tmp_path):
    photos, data = read_coco(coco), json.loads(coco.with_suffix(".json").read_text())
    data["categories"][0]["keypoints"].reverse()
    for person in data["annotations"]:
        person["keypoints"] = np.reshape(person["keypoints"], (17, 3))[::-1].ravel().tolist()
    (tmp_path / "other.json").write_text(
        json.dumps(data, indent=1).replace("\n", "\r\n"), "utf-8-sig"
    )
    assert np.array_equal(
        read_coco(coco, tmp_path / "other.json")[2].keypoints, photos[2].keypoints
    )
    assert [len(read_coco(coco, part=part)) for part in ("train", "validation")] == [3, 1]
    for content, cause in (("[1]", "COCO's keypoint format"), ("{", "bad.json"), ("", "empty")):
        (tmp_path / "bad.json").write_text(content)
        with pytest.raises(ValueError, match=cause):
            read_coco(coco, tmp_path / "bad.json")
    with pytest.raises(ValueError, match="4 files that are missing"):
        read_coco(tmp_path, coco.with_suffix(".json"))


def test_views_repeat_and_mirroring_swaps_the_sides(coco):
    data = CocoPeople(coco, size=64, person=(40, 50))
    batch = data.batch(1, 2, 24)
    assert all(map(torch.equal, batch, data.batch(1, 2, 24)))
    # The walker faces the camera a little, so their left shoulder stays to the picture's right.
    shoulders, hips = batch.keypoints[:, 0, 5:7, :2], batch.keypoints[:, 0, 11:13, :2]
    across, down = shoulders[:, 0] - shoulders[:, 1], hips.mean(1) - shoulders.mean(1)
    assert (across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0] > 0).all()


def test_unlabelled_people_are_masked_out():
    keypoints, boxes = (
        torch.zeros(1, 3, 17, 3),
        torch.tensor([[[0, 0, 1, 1], [0, 0, 0.5, 0.25], [0, 0, 0, 0]]]),
    )
    keypoints[0, 0, 0] = torch.tensor([1.5 / 16, 2.5 / 16, 2])
    maps, counts = target_maps(People(None, keypoints, boxes), CocoPeople.skeleton, 16)
    assert maps[0, 0, 2, 1] == 1 and not maps[0, 1:].any() and counts[0, 0, 2, 1]
    assert not counts[0, 0, :4, 4:8].any() and counts[0, 0, 4:].all() and counts[0, 0, :, 8:].all()


def test_scores_count_misses_duplicates_and_strangers(coco):
    photo = read_coco(coco)[1]
    truth, reach = photo.keypoints[:1], 0.1 * np.ptp(photo.boxes[0, [1, 3]])
    off, unlabelled = truth.copy(), np.tile([30.0, 40, 1], (1, 17, 1))
    off[0, 9, 0], off[0, 10, 0], off[0, 16, 2] = (
        off[0, 9, 0] + 1.05 * reach,
        off[0, 10, 0] + 0.95 * reach,
        0,
    )
    assert count_photo(truth[:0], photo) == (0, 12, 0)
    assert count_photo(np.concatenate([off, unlabelled]), photo) == (10, 12, 0)
    assert count_photo(np.concatenate([off, truth, truth + np.array([300, 0, 0])]), photo) == (
        12,
        12,
        2,
    )
    pytest.importorskip("pycocotools")
    assert average_precision([truth], [photo])["ap"] == pytest.approx(1)
    assert average_precision([truth + np.array([60, 0, 0])], [photo])["ap"] == 0


def test_cached_features_are_the_backbones_and_are_computed_once(coco, tmp_path):
    backbone, data = Backbone("test_resnet", [2, 3], frozen=True), CocoPeople(coco, size=32)
    batch, source = (
        CachedFeatures(data, backbone, 10, tmp_path).batch(0, 0, 5),
        data.batch(0, 0, 64),
    )
    origin = (batch.boxes[:, None] == source.boxes).flatten(2).all(2).int().argmax(1)
    torch.testing.assert_close(
        batch.images[1].float(), backbone(source.images[origin])[1], rtol=0.01, atol=1e-3
    )
    backbone.forward = None
    assert torch.equal(
        CachedFeatures(data, backbone, 10, tmp_path).batch(0, 0, 5).images[0], batch.images[0]
    )


def test_augmented_renders_keep_their_labels_together(body, coco, tmp_path):
    sources = {
        "renders": SyntheticBodies(body, write_bvh_folder(tmp_path), coco, vary=True),
        "photos": CocoBodies(coco),
    }
    data = MixedBodies(sources, body, {"renders": 3, "photos": 1}, size=48)
    batch = data.batch(0, 0, 24)
    assert all(map(torch.equal, batch, data.batch(0, 0, 24))) and 12 < batch.has_mesh.sum() < 24
    assert not batch.joints[~batch.has_mesh].any() and not batch.camera[~batch.has_mesh].any()
    _, flat, solid, vertices, _, camera, _ = (column[batch.has_mesh] for column in batch)
    order = [LABELS.index(name) for name in body.skeleton.names]
    torch.testing.assert_close(body.regressor @ vertices, solid[:, order, :3], atol=2e-3, rtol=0)
    assert (to_image(solid[..., :3], camera) - flat)[:, order, :2].norm(dim=-1).mean() < 0.02
    # A mirrored mesh whose vertices were not swapped would be inside out.
    assert (
        (vertex_normals(vertices, body.faces) * (vertices - vertices.mean(1, True))).sum((1, 2)) > 0
    ).all()


def test_a_render_shows_the_body_at_its_keypoints(body, tmp_path):
    source = SyntheticBodies(body, write_bvh_folder(tmp_path))
    sample, empty = (
        source.sample(5, np.random.default_rng(1)),
        source._background(np.random.default_rng(1)),
    )
    covered = (np.asarray(sample.image) != np.asarray(empty)).any(-1)
    x, y = sample.keypoints[:, :2].astype(int).T
    assert covered[y, x].all() and covered.mean() < 0.2


@pytest.fixture(scope="module")
def smpl(tmp_path_factory):
    path = tmp_path_factory.mktemp("smpl") / "model.npz"
    np.savez(path, **random_model(SMPL, 60))
    return path


@pytest.fixture
def labels(smpl):
    body, random = load_body(smpl), np.random.default_rng(0)
    pose, betas = random.normal(0, 0.3, 72), random.normal(0, 1, 10)
    vertices = body.pose(torch.tensor(pose).view(24, 3), torch.tensor(betas)).vertices
    solid = np.zeros((24, 4))
    solid[[*range(13), 18]] = np.pad(
        (body.regressor @ vertices).numpy() + 3, ((0, 0), (0, 1)), constant_values=1
    )
    return (
        body,
        pose,
        betas,
        vertices,
        solid,
        np.column_stack([40 * solid[:, :2] - 70, solid[:, 3]]),
    )


def check(source, body, vertices):
    """The first sample has that mesh, and a camera that takes its joints to its keypoints."""
    batch = next(MixedBodies({"a": source}, body, size=16).plain("a"))
    torch.testing.assert_close(
        batch.vertices[0], vertices - (body.regressor @ vertices)[2:4].mean(0), atol=1e-4, rtol=0
    )
    error = (to_image(batch.joints[..., :3], batch.camera) - batch.keypoints)[0, :, :2].norm(dim=-1)
    assert batch.keypoints[0, :, 2].sum() == 14 and error[batch.keypoints[0, :, 2] > 0].max() < 0.01
    return batch


def test_spin(labels, tmp_path):
    body, pose, betas, vertices, solid, flat = labels
    Image.new("RGB", (99, 99)).save(tmp_path / "a.jpg")
    row = {
        "imgname": b"a.jpg",
        "center": [50, 50],
        "scale": 0.4,
        "pose": pose,
        "shape": betas,
        "S": solid,
        "part": flat,
    }
    np.savez(
        tmp_path / "labels.npz", **{key: [value] * 2 for key, value in row.items()}, has_smpl=[1, 0]
    )
    batch = check(SpinBodies(body, tmp_path / "labels.npz", tmp_path), body, vertices)
    assert batch.has_mesh.tolist() == [True, False] and batch.camera[1, 0] == pytest.approx(40 / 80)
    with pytest.raises(ValueError, match="SMPL model"):
        SpinBodies(load_body(), tmp_path / "labels.npz", tmp_path).sample(0, None)


@pytest.mark.parametrize("composite", [False, True])
def test_metro(labels, tmp_path, composite):
    body, pose, betas, vertices, solid, flat = labels
    Image.new("RGB", (99, 99)).save(picture := io.BytesIO(), "JPEG")
    label = {
        "center": [50, 50],
        "scale": 0.4,
        "2d_joints": [flat.tolist()],
        "3d_joints": solid.tolist(),
        "has_2d_joints": 1,
    }
    full = label | {
        "has_3d_joints": 1,
        "has_smpl": 1,
        "pose": pose.tolist(),
        "betas": betas.tolist(),
    }
    for name, columns in (
        ("img", [base64.b64encode(picture.getvalue()).decode()] * 2),
        ("label", [json.dumps([x]) for x in (label, full)]),
    ):
        rows = [f"key{i}\t{column}\n" for i, column in enumerate(columns)]
        (tmp_path / f"{name}.tsv").write_text("".join(rows))
        (tmp_path / f"{name}.lineidx").write_text(f"0\r\n{len(rows[0])}\r\n\r\n")
        (tmp_path / f"{name}.list").write_text(f"{name}.tsv\n" * 2)
    (tmp_path / "rows.tsv").write_text("1\t1\n0\t0\n" if composite else "1\n0\n")
    kind = "list" if composite else "tsv"
    (tmp_path / "set.yaml").write_text(
        f"composite: {composite}\nimg: img.{kind}\nlabel: label.{kind}\nlinelist: rows.tsv\n"
    )
    batch = check(MetroBodies(body, tmp_path / "set.yaml"), body, vertices)
    assert not batch.joints[1, :, 3].any() and batch.keypoints[1, :, 2].any()
    (tmp_path / "rows.tsv").write_text("7\n")
    with pytest.raises(ValueError, match=r"set\.yaml: its linelist"):
        MetroBodies(body, tmp_path / "set.yaml")


def test_3dpw(labels, tmp_path):
    body, pose, betas, vertices, *_ = labels
    camera = np.eye(4)
    camera[:3, :3], camera[2, 3] = Rotation.from_rotvec([0.3, 2, 0]).as_matrix(), 90
    clip = {
        "poses": [np.stack([0 * pose, pose])],
        "betas": [np.pad(betas, (0, 290))],
        "trans": [np.ones((2, 3))],
    }
    clip |= {
        "genders": ["f"],
        "campose_valid": [np.array([0, 1])],
        "cam_poses": np.stack([np.eye(4), camera]),
    }
    clip |= {
        "cam_intrinsics": np.array([[4000, 0, 50], [0, 4000, 50], [0, 0, 1]]),
        "sequence": "walk_00",
    }
    for folder in ("sequenceFiles/test", "imageFiles/walk_00"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "sequenceFiles/test/walk_00.pkl").write_bytes(pickle.dumps(clip, 2))
    Image.new("RGB", (99, 99)).save(tmp_path / "imageFiles/walk_00/image_00001.jpg")
    assert (
        len(
            check(
                Pw3dBodies(body, tmp_path, "test"),
                body,
                vertices @ torch.tensor(camera[:3, :3].T).float(),
            ).images
        )
        == 1
    )


def test_both_versions_of_the_human36m_regressor(body, tmp_path):
    rows = body.with_joints("h36m17").regressor.numpy()
    for order in (range(17), [0, 4, 5, 6, 1, 2, 3, *range(7, 17)]):
        np.save(tmp_path / "rows.npy", rows[list(order)])
        assert torch.equal(
            load_body(regressor=tmp_path / "rows.npy").regressor[:12], body.regressor[:12]
        )
