"""The sources with SMPL labels, on small files in the layouts of SPIN, METRO and 3DPW."""

import base64
import io
import json
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from meshgraph.datasets import MetroBodies, MixedBodies, Pw3dBodies, SpinBodies
from meshgraph.datasets.recovery.training_body import load_body
from meshgraph.geometry.cameras import to_image
from meshgraph.graphs import Body
from tests.graphs.test_smpl import SMPL, random_model

PIXELS_PER_METRE = 40
CROP = {"center": [50, 50], "scale": 0.4}
CROP_SIDE = 80  # pixels, at that scale
LSP14_ROWS = [*range(13), 18]  # among the 24 stored joints


class Person(NamedTuple):
    body: Body
    pose: np.ndarray
    betas: np.ndarray
    vertices: torch.Tensor
    joints_2d: np.ndarray
    joints_3d: np.ndarray


@pytest.fixture(scope="module")
def person(tmp_path_factory):
    """A random SMPL model in a random pose, whose measured joints have another origin."""
    path = tmp_path_factory.mktemp("smpl") / "model.npz"
    np.savez(path, **random_model(SMPL, 60))
    body = load_body(path)

    random = np.random.default_rng(0)
    pose = random.normal(0, 0.3, 72)
    betas = random.normal(0, 1, 10)
    vertices = body.pose(torch.tensor(pose).view(24, 3), torch.tensor(betas)).vertices

    joints_3d = np.zeros((24, 4))
    joints_3d[LSP14_ROWS, :3] = (body.regressor @ vertices).numpy() + 3
    joints_3d[LSP14_ROWS, 3] = 1
    pixels = PIXELS_PER_METRE * joints_3d[:, :2] - 70
    joints_2d = np.column_stack([pixels, joints_3d[:, 3]])
    return Person(body, pose, betas, vertices, joints_2d, joints_3d)


def blank_jpeg():
    stream = io.BytesIO()
    Image.new("RGB", (99, 99)).save(stream, "JPEG")
    return stream.getvalue()


def first_batch(source, body):
    return next(MixedBodies({"source": source}, body, size=16).plain("source"))


def assert_first_sample_has(batch, body, vertices):
    """It has that mesh, and a camera that takes its joints to its keypoints."""
    hips = (body.regressor @ vertices)[2:4].mean(0)
    torch.testing.assert_close(batch.vertices[0], vertices - hips, atol=1e-4, rtol=0)

    keypoints = batch.keypoints[0]
    projected = to_image(batch.joints[0, :, :3], batch.camera[0])
    errors = (projected - keypoints)[:, :2].norm(dim=-1)
    assert keypoints[:, 2].sum() == 14
    assert errors[keypoints[:, 2] > 0].max() < 0.01


def test_spin(person, tmp_path):
    (tmp_path / "a.jpg").write_bytes(blank_jpeg())
    row = CROP | {
        "imgname": b"a.jpg",
        "pose": person.pose,
        "shape": person.betas,
        "S": person.joints_3d,
        "part": person.joints_2d,
    }
    labels = tmp_path / "labels.npz"
    np.savez(labels, has_smpl=[1, 0], **{key: [value, value] for key, value in row.items()})

    batch = first_batch(SpinBodies(person.body, labels, tmp_path), person.body)
    assert_first_sample_has(batch, person.body, person.vertices)
    assert batch.has_mesh.tolist() == [True, False]
    assert batch.camera[1, 0] == pytest.approx(PIXELS_PER_METRE / CROP_SIDE)

    with pytest.raises(ValueError, match="SMPL model"):
        SpinBodies(load_body(), labels, tmp_path).sample(0, None)


def write_table(folder, name, first, second):
    """A TSV file of two rows, its index, and a list that names it twice."""
    first_row = f"key0\t{first}\n"
    (folder / f"{name}.tsv").write_text(f"{first_row}key1\t{second}\n")
    (folder / f"{name}.lineidx").write_text(f"0\r\n{len(first_row)}\r\n\r\n")
    (folder / f"{name}.list").write_text(f"{name}.tsv\n" * 2)


def write_metro(folder, person, composite):
    """A row with only 2D labels and one with all, and a linelist that takes the second first."""
    only_2d = CROP | {
        "2d_joints": [person.joints_2d.tolist()],
        "3d_joints": person.joints_3d.tolist(),
        "has_2d_joints": 1,
    }
    complete = only_2d | {
        "has_3d_joints": 1,
        "has_smpl": 1,
        "pose": person.pose.tolist(),
        "betas": person.betas.tolist(),
    }
    picture = base64.b64encode(blank_jpeg()).decode()
    write_table(folder, "img", picture, picture)
    write_table(folder, "label", json.dumps([only_2d]), json.dumps([complete]))
    (folder / "rows.tsv").write_text("1\t1\n0\t0\n" if composite else "1\n0\n")

    suffix = "list" if composite else "tsv"
    (folder / "set.yaml").write_text(
        f"composite: {composite}\nimg: img.{suffix}\nlabel: label.{suffix}\nlinelist: rows.tsv\n"
    )
    return folder / "set.yaml"


@pytest.mark.parametrize("composite", [False, True])
def test_metro(person, tmp_path, composite):
    description = write_metro(tmp_path, person, composite)
    batch = first_batch(MetroBodies(person.body, description), person.body)
    assert_first_sample_has(batch, person.body, person.vertices)
    assert not batch.joints[1, :, 3].any()
    assert batch.keypoints[1, :, 2].any()

    (tmp_path / "rows.tsv").write_text("7\n")
    with pytest.raises(ValueError, match=r"set\.yaml: its linelist"):
        MetroBodies(person.body, description)


def test_3dpw(person, tmp_path):
    rotation = Rotation.from_rotvec([0.3, 2, 0]).as_matrix()
    camera = np.eye(4)
    camera[:3, :3] = rotation
    camera[2, 3] = 90
    # Two frames, of which only the second is valid.
    clip = {
        "poses": [np.stack([np.zeros(72), person.pose])],
        "betas": [np.pad(person.betas, (0, 290))],
        "trans": [np.ones((2, 3))],
        "genders": ["f"],
        "campose_valid": [np.array([0, 1])],
        "cam_poses": np.stack([np.eye(4), camera]),
        "cam_intrinsics": np.array([[4000, 0, 50], [0, 4000, 50], [0, 0, 1]]),
        "sequence": "walk_00",
    }
    for folder in ("sequenceFiles/test", "imageFiles/walk_00"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "sequenceFiles/test/walk_00.pkl").write_bytes(pickle.dumps(clip, protocol=2))
    (tmp_path / "imageFiles/walk_00/image_00001.jpg").write_bytes(blank_jpeg())

    batch = first_batch(Pw3dBodies(person.body, tmp_path, "test"), person.body)
    rotated = person.vertices @ torch.tensor(rotation.T).float()
    assert_first_sample_has(batch, person.body, rotated)
    assert len(batch.images) == 1
