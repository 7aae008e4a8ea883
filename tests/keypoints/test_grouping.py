"""Grouping must find the people whose part maps it is given."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.geometry.crops import Crop
from meshgraph.keypoints.grouping import group_people, without_doubles
from meshgraph.keypoints.part_maps import draw_maps
from meshgraph.models import PoseMachine
from tests.motions import filmed

SKELETON = PoseMachine.skeleton
LIMBS = PoseMachine.limbs.numpy()
NUM_JOINTS = len(SKELETON)
NUM_FIELDS = 2 * len(LIMBS)
THRESHOLD = 0.25


def person(frame, x, y, height=24.0, angle=0.0):
    """``[18, 3]`` in cells: a frame of the walk, widened as if it faced the camera more."""
    points = filmed("coco18")[frame, :, :2]
    points = (points - points.mean(0)) * [1.8, 1] * height / np.ptp(points[:, 1])
    rotation = Crop(x=0, y=0, side=1, angle=angle).axes
    return np.column_stack([points @ rotation.T + [x, y], np.ones(NUM_JOINTS)])


def with_confidence(pose, confidence):
    return pose * [1, 1, confidence]


def hide(pose, *names):
    for name in names:
        pose[SKELETON.index(name), 2] = 0


def regrouping_error(people):
    """The largest error, in cells, of drawing ``people`` and finding them again."""
    maps = draw_maps(people, np.full(len(people), 20), LIMBS, height=60, width=120)
    found = group_people(maps[:NUM_JOINTS], maps[NUM_JOINTS:], LIMBS, THRESHOLD)
    assert len(found) == len(people)

    # [drawn person, found person, joint]
    distances = np.linalg.norm(found[None, ..., :2] - people[:, None, :, :2], axis=-1)
    errors = distances * people[:, None, :, 2]
    match = errors.sum(-1).argmin(1)
    assert np.array_equal(found[match, :, 2] > 0, people[..., 2] > 0)
    return errors[np.arange(len(people)), match].max()


@given(
    frame=st.integers(0, 89), x=st.floats(30, 90), y=st.floats(25, 35), angle=st.floats(-3.1, 3.1)
)
def test_one_person_comes_back_to_a_hundredth_of_a_cell(frame, x, y, angle):
    pose = person(frame, x, y, height=36, angle=angle)
    assert regrouping_error(pose[None]) < 0.01


def crossing():
    return [
        person(10, x=50, y=30, height=40, angle=0.6),
        person(25, x=52, y=32, height=40, angle=-0.6),
    ]


def overlapping():
    return [person(5, x=50, y=30, height=44), person(40, x=58, y=36, height=30)]


def two_rows_of_ten():
    return [
        person(3 * i, x=14 + 10 * (i % 10), y=15 + 24 * (i // 10), height=26) for i in range(20)
    ]


@pytest.mark.parametrize("scene", [crossing, overlapping, two_rows_of_ten])
def test_people_are_kept_apart(scene):
    assert regrouping_error(np.stack(scene())) < 0.5


def test_a_doubtful_mirror_image_is_dropped_and_a_confident_one_is_kept():
    original = person(10, x=50, y=30)
    mirror_image = original[SKELETON.mirrored]
    doubtful_bystander = with_confidence(person(10, x=70, y=30), 0.6)
    doubtful_mirror_image = with_confidence(mirror_image, 0.5)

    people = np.stack([original, mirror_image, doubtful_bystander, doubtful_mirror_image])
    assert np.array_equal(without_doubles(people, SKELETON.mirrored), people[:3])


def test_missing_joints_stay_missing():
    first = person(0, x=30, y=30, height=40)
    hide(first, "right_wrist", "right_knee", "right_ankle")
    second = person(20, x=80, y=30, height=40)
    hide(second, "nose", "right_eye", "left_eye", "right_ear", "left_ear")

    assert regrouping_error(np.stack([first, second])) < 0.01


def test_noise_is_nobody():
    random = np.random.default_rng(0)
    faint_noise = random.random((NUM_JOINTS, 30, 30)) / 8
    all_nan = np.full((NUM_JOINTS, 30, 30), np.nan)
    one_cell = np.zeros((NUM_JOINTS, 1, 1))

    for heatmaps in (faint_noise, all_nan, one_cell):
        fields = random.normal(0, 0.3, (NUM_FIELDS, *heatmaps.shape[1:]))
        assert group_people(heatmaps, fields, LIMBS, THRESHOLD).shape == (0, NUM_JOINTS, 3)


def test_fields_of_another_size_are_named():
    heatmaps = np.zeros((NUM_JOINTS, 5, 5))
    fields = np.zeros((NUM_FIELDS, 5, 6))
    with pytest.raises(ValueError, match="fields"):
        group_people(heatmaps, fields, LIMBS, THRESHOLD)
