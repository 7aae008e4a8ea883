"""Scores of 2D keypoints against labelled photos."""

import numpy as np
import pytest

from meshgraph.datasets.coco import COCO17, read_coco
from meshgraph.training.keypoint_metrics import PhotoCounts, average_precision, count_photo
from tests.photos import write_coco


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    return read_coco(write_coco(tmp_path_factory.mktemp("coco") / "photos"))[1]


def moved_right(people, pixels):
    return people + np.array([pixels, 0, 0])


def with_two_mistakes(photo):
    """The walker, with one wrist just too far off, the other just near enough, and no ankle."""
    threshold = 0.1 * photo.box_sizes[0].max()
    detection = photo.keypoints[:1].copy()
    detection[0, COCO17.index("left_wrist"), 0] += 1.05 * threshold
    detection[0, COCO17.index("right_wrist"), 0] += 0.95 * threshold
    detection[0, COCO17.index("right_ankle"), 2] = 0
    return detection


def test_a_missed_person_has_no_correct_joints(photo):
    counts = count_photo(np.zeros((0, 17, 3)), photo)
    assert counts == PhotoCounts(correct_joints=0, labelled_joints=12, spurious_people=0)


def test_mistakes_count_and_an_unlabelled_person_is_not_spurious(photo):
    in_unlabelled_box = np.tile([30.0, 40, 1], (1, 17, 1))
    counts = count_photo(np.concatenate([with_two_mistakes(photo), in_unlabelled_box]), photo)
    assert counts == PhotoCounts(correct_joints=10, labelled_joints=12, spurious_people=0)


def test_duplicates_and_strangers_are_spurious(photo):
    true = photo.keypoints[:1]
    detections = np.concatenate([with_two_mistakes(photo), true, moved_right(true, 300)])
    counts = count_photo(detections, photo)
    assert counts == PhotoCounts(correct_joints=12, labelled_joints=12, spurious_people=2)


def test_average_precision(photo):
    pytest.importorskip("pycocotools")
    true = photo.keypoints[:1]
    assert average_precision([true], [photo]).ap == pytest.approx(1)
    assert average_precision([moved_right(true, 60)], [photo]).ap == 0
