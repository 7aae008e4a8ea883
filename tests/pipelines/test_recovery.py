"""``meshgraph.recover`` with the bundled weights."""

import numpy as np
import pytest

import meshgraph
from meshgraph.pipelines.recovery import boxes_around
from tests.motions import walk
from tests.photos import box_of, film
from tests.pipelines.keypoint_error import keypoint_error

FRAME = 50
HIPS = slice(11, 13)
RIGHT_ELBOW = 8


def centred_on_hips(coco_joints):
    return coco_joints - coco_joints[HIPS].mean(axis=0)


@pytest.mark.parametrize("give_box", [False, True])
def test_a_mesh_in_metres_and_a_camera_onto_the_picture(body, give_box):
    frames, keypoints = film()
    picture = frames[FRAME].resize((1920, 1080))
    zoom = 3
    boxes = [zoom * box_of(keypoints[FRAME])] if give_box else None

    (person,) = meshgraph.recover(picture, boxes)

    assert np.array_equal(person.faces, body.faces)
    assert 1.5 < np.ptp(person.vertices[:, 1]) < 1.9
    assert np.allclose(person.joints, body.regressor.numpy() @ person.vertices, atol=1e-4)

    coco_joints = body.with_joints("coco17").regressor.numpy() @ person.vertices
    assert np.allclose(person.camera.project(coco_joints), person.keypoints, atol=0.05)
    assert keypoint_error(person.keypoints, zoom * keypoints[FRAME]) < 0.04

    true_joints = walk("coco17")[FRAME].numpy() * [1, -1, -1]  # in camera axes
    errors = np.linalg.norm(centred_on_hips(coco_joints) - centred_on_hips(true_joints), axis=1)
    assert errors.mean() < 0.12


def test_nobody_found_and_no_boxes_give_no_meshes():
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    assert meshgraph.recover(np.zeros_like(noise)) == []
    assert meshgraph.recover(noise, boxes=[]) == []


def test_many_boxes_equal_one_at_a_time():
    frames, keypoints = film()
    boxes = [box_of(keypoints[FRAME]) + 3 * i for i in range(6)]

    together = meshgraph.recover(frames[FRAME], boxes)
    (alone,) = meshgraph.recover(frames[FRAME], boxes[5])

    assert len(together) == 6
    assert np.array_equal(together[5].box, boxes[5])
    assert np.abs(together[5].vertices - alone.vertices).mean() < 0.005


@pytest.mark.parametrize(
    ("y", "confidence", "bottom"), [(900, 0.05, 210), (900, 0.8, 980), (280, 0.05, 298)]
)
def test_only_a_doubtful_keypoint_far_away_is_left_out_of_the_box(y, confidence, bottom):
    person = np.column_stack([np.full(17, 500), np.linspace(100, 200, 17), np.full(17, 0.9)])
    person[RIGHT_ELBOW] = (500, y, confidence)
    (box,) = boxes_around(person[None], (1000, 1000))
    assert box[3] == pytest.approx(bottom)
