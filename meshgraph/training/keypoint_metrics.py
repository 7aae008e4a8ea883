"""Scores of 2D keypoints against labelled photos. Keypoints are ``coco17``, with confidence."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from meshgraph.datasets.coco import COCO17, Photo
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.keypoints.grouping import person_scores

LIMBS = [COCO17.index(name) for name in LIMB_JOINTS]
"""The keypoints that PCK counts."""

PCK_THRESHOLD = 0.1
"""How far a correct keypoint may be off, as a share of the long side of the person's box."""

_PERSON_CATEGORY = 1


class PhotoCounts(NamedTuple):
    """How the detections in one photo compare with its labels."""

    correct_joints: int
    labelled_joints: int
    """The limb joints of prominent people. Only these can be correct."""
    spurious_people: int


class AveragePrecision(NamedTuple):
    """COCO's scores, for all people whatever their size."""

    ap: float
    """The mean over OKS thresholds from 0.5 to 0.95."""
    ap50: float
    """At the threshold 0.5."""


def _is_present(keypoints: np.ndarray) -> np.ndarray:
    """``[..., 17]``: which keypoints are labelled or detected, from the value after x and y."""
    return keypoints[..., 2] > 0


def correct_keypoints(predicted: np.ndarray, true: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """``[..., 17]``: which keypoints are labelled, and predicted within :data:`PCK_THRESHOLD`."""
    long_sides = (boxes[..., 2:] - boxes[..., :2]).max(-1, keepdims=True)
    distances = np.linalg.norm(predicted[..., :2] - true[..., :2], axis=-1)
    return (distances <= PCK_THRESHOLD * long_sides) & _is_present(true)


def _mostly_inside(detections: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """``[D, P]``: whether over half of the joints that a detection has lie in a box."""
    detected = _is_present(detections)[:, None]
    points = detections[:, None, :, :2]
    top_left = boxes[:, None, :2]
    bottom_right = boxes[:, None, 2:]
    inside = ((points >= top_left) & (points <= bottom_right)).all(-1)
    return 2 * (inside & detected).sum(-1) > detected.sum(-1)


def count_photo(detections: np.ndarray, photo: Photo) -> PhotoCounts:
    """Compares the detections ``[D, 17, 3]`` with the ``P`` people of a photo.

    They are paired one to one, for the most correct keypoints. To be a pair, a keypoint must be
    correct or most of the detection must lie in the person's box. A detection that is in no pair is
    spurious, unless it lies in a crowd.
    """
    detected = _is_present(detections)[:, None]
    correct = correct_keypoints(detections[:, None], photo.keypoints, photo.boxes) & detected
    in_box = _mostly_inside(detections, photo.boxes)
    affinity = correct.sum(-1) + in_box / 2  # [D, P]
    paired_detections, paired_people = linear_sum_assignment(affinity, maximize=True)

    is_explained = in_box[:, photo.crowds].any(1)
    is_explained[paired_detections] |= affinity[paired_detections, paired_people] > 0

    prominent = photo.prominent()
    correct_in_pairs = correct[paired_detections, paired_people]
    return PhotoCounts(
        correct_joints=int(correct_in_pairs[prominent[paired_people]][:, LIMBS].sum()),
        labelled_joints=int(_is_present(photo.keypoints)[prominent][:, LIMBS].sum()),
        spurious_people=int((~is_explained).sum()),
    )


def _coco_dataset(photos: Sequence[Photo]) -> dict[str, Any]:
    """The labels as COCO's JSON has them."""
    annotations: list[dict[str, Any]] = []
    for image_id, photo in enumerate(photos):
        for person, (x0, y0, x1, y1) in enumerate(photo.boxes):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": _PERSON_CATEGORY,
                "keypoints": photo.keypoints[person].ravel().tolist(),
                "num_keypoints": int(photo.keypoint_counts[person]),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": photo.areas[person],
                "iscrowd": int(photo.crowds[person]),
            }
            annotations.append(annotation)
    return {
        "info": {},
        "images": [{"id": image_id} for image_id in range(len(photos))],
        "categories": [{"id": _PERSON_CATEGORY}],
        "annotations": annotations,
    }


def _coco_results(detections: Sequence[np.ndarray]) -> list[dict[str, Any]]:
    """The detections as COCO's result files have them."""
    results = []
    for image_id, people in enumerate(detections):
        confidence = people[..., 2]
        scores = person_scores(people) * confidence.sum(1)
        for keypoints, score in zip(people, scores, strict=True):
            result = {
                "image_id": image_id,
                "category_id": _PERSON_CATEGORY,
                "keypoints": keypoints.ravel().tolist(),
                "score": float(score),
            }
            results.append(result)
    return results


def average_precision(
    detections: Sequence[np.ndarray], photos: Sequence[Photo]
) -> AveragePrecision:
    """Scores each photo's detections ``[D, 17, 3]`` with pycocotools."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    if len(detections) != len(photos):
        raise ValueError(f"got detections for {len(detections)} of {len(photos)} photos")
    results = _coco_results(detections)
    if not results:
        return AveragePrecision(ap=0.0, ap50=0.0)

    with contextlib.redirect_stdout(io.StringIO()):  # each step prints
        truth = COCO()
        truth.dataset = _coco_dataset(photos)
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "keypoints")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    ap, ap50, *_ = evaluation.stats
    return AveragePrecision(ap=float(ap), ap50=float(ap50))
