"""Scores of 2D keypoints against labelled photos."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from meshgraph.datasets.coco import COCO17, Photo
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.keypoints.grouping import person_scores

LIMBS = [COCO17.index(name) for name in LIMB_JOINTS]
REACH = 0.1


def hits(points: np.ndarray, keypoints: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """``[..., 17]``: which labelled keypoints are met within a tenth of the box's long side."""
    reach = REACH * (boxes[..., 2:] - boxes[..., :2]).max(-1, keepdims=True)
    near = np.linalg.norm(points[..., :2] - keypoints[..., :2], axis=-1) <= reach
    return near & (keypoints[..., 2] > 0)


def count_photo(people: np.ndarray, photo: Photo) -> tuple[int, int, int]:
    """The limb joints that are right, those that count, and the spurious people.

    Detections and annotations are paired one to one, for the most keypoints met. A detection with
    no partner is spurious, unless it lies in a crowd. To be partners, a keypoint must be met or
    most of the detection must lie in the box.
    """
    found = people[:, None, :, 2] > 0
    right = hits(people[:, None], photo.keypoints, photo.boxes) & found
    points, boxes = people[:, None, :, :2], photo.boxes[:, None]
    inside = ((points >= boxes[..., :2]) & (points <= boxes[..., 2:])).all(-1) & found
    within = 2 * inside.sum(-1) > found.sum(-1)
    gain = right.sum(-1) + within / 2
    rows, columns = linear_sum_assignment(gain, maximize=True)
    explained = within[:, photo.crowds].any(1)
    explained[rows] |= gain[rows, columns] > 0
    counts = photo.prominent()
    met = right[rows, columns][counts[columns]][:, LIMBS].sum()
    return int(met), int((photo.keypoints[counts][:, LIMBS, 2] > 0).sum()), int((~explained).sum())


def average_precision(
    detections: Sequence[np.ndarray], photos: Sequence[Photo]
) -> dict[str, float]:
    """COCO's AP over OKS thresholds, and at 0.5, for all people whatever their size."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    labels: list[dict[str, Any]] = []
    results: list[dict[str, Any]] = []
    for index, (people, photo) in enumerate(zip(detections, photos, strict=True)):
        common = {"image_id": index, "category_id": 1}
        for keypoints, box, area, crowd in zip(*photo[1:5], strict=True):
            labels.append(
                common
                | {"id": len(labels) + 1, "keypoints": keypoints.ravel().tolist(), "area": area}
                | {"bbox": [*box[:2], *box[2:] - box[:2]], "iscrowd": int(crowd)}
                | {"num_keypoints": int((keypoints[:, 2] > 0).sum())}
            )
        for person, score in zip(
            people, person_scores(people) * people[..., 2].sum(1), strict=True
        ):
            results.append(common | {"keypoints": person.ravel().tolist(), "score": float(score)})
    if not results:
        return {"ap": 0.0, "ap50": 0.0}
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        images = [{"id": index} for index in range(len(photos))]
        truth.dataset = {
            "info": {},
            "images": images,
            "categories": [{"id": 1}],
            "annotations": labels,
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "keypoints")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {"ap": float(evaluation.stats[0]), "ap50": float(evaluation.stats[1])}
