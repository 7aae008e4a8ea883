"""What is particular to training a pose machine: its targets, its loss and its scores."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from meshgraph.datasets.coco import Photo
from meshgraph.datasets.detection.coco_people import People
from meshgraph.graphs import Skeleton
from meshgraph.keypoints.part_maps import draw_maps
from meshgraph.models import PoseMachine
from meshgraph.pipelines.detection import detect, load_detector
from meshgraph.training.keypoint_metrics import average_precision, count_photo

_PAF_WEIGHT = 0.3  # for the limbs' part affinity fields
_FOREGROUND_THRESHOLD = 0.1  # a cell with a larger value in any map shows a labelled person


class Targets(NamedTuple):
    """What a pose machine should give for ``B`` views."""

    maps: Tensor
    """``[B, 56, cells, cells]``: the joints' heatmaps, then the limbs' part affinity fields."""
    mask: Tensor
    """``[B, cells, cells]``: the cells that count in the loss."""


def _cells_in_boxes(boxes: Tensor, cells: int) -> Tensor:
    """``[B, P, cells, cells]``: which cells each of the boxes ``[B, P, 4]`` touches."""
    x0, y0, x1, y1 = boxes.unsqueeze(-1).unbind(-2)
    cell_starts = torch.arange(cells)
    columns = (x0 < cell_starts + 1) & (x1 > cell_starts)
    rows = (y0 < cell_starts + 1) & (y1 > cell_starts)
    return rows.unsqueeze(-1) & columns.unsqueeze(-2)


def target_maps(batch: People, skeleton: Skeleton, cells: int) -> Targets:
    """The targets on a grid of ``cells`` x ``cells``.

    The boxes of people without keypoints do not count, except where a labelled person is drawn.
    """
    keypoints = skeleton.convert(batch.keypoints.cpu(), PoseMachine.skeleton, confidence=True)
    keypoints = keypoints * torch.tensor([cells, cells, 1])
    boxes = batch.boxes.cpu() * cells
    long_sides = (boxes[..., 2:] - boxes[..., :2]).amax(-1)

    limbs = PoseMachine.limbs.numpy()
    maps_of_views = [
        draw_maps(people, sizes, limbs, cells, cells)
        for people, sizes in zip(keypoints.numpy(), long_sides.numpy(), strict=True)
    ]
    maps = torch.from_numpy(np.stack(maps_of_views))

    visibility = keypoints[..., 2]
    is_unlabelled = (visibility == 0).all(-1)
    in_unlabelled_box = (_cells_in_boxes(boxes, cells) & is_unlabelled[..., None, None]).any(1)
    is_foreground = maps.abs().amax(1) > _FOREGROUND_THRESHOLD
    return Targets(maps, mask=is_foreground | ~in_unlabelled_box)


def _stage_loss(logits: Tensor, fields: Tensor, targets: Targets) -> Tensor:
    num_joints = logits.shape[1]
    true_heatmaps = targets.maps[:, :num_joints]
    true_fields = targets.maps[:, num_joints:]
    heatmap_losses = functional.binary_cross_entropy_with_logits(
        logits.float(), true_heatmaps, reduction="none"
    )
    field_losses = functional.mse_loss(fields.float(), true_fields, reduction="none")
    cell_losses = heatmap_losses.sum(1) + _PAF_WEIGHT * field_losses.sum(1)
    return (cell_losses * targets.mask).mean()


class DetectionTask:
    """Trains and scores a :class:`~meshgraph.models.PoseMachine`.

    Args:
        trunk: The folder of a frozen trunk, in place of the download.
        **options: For :func:`meshgraph.detect`, when scoring.
    """

    monitor = "missed"

    def __init__(self, trunk: str | None = None, **options: Any) -> None:
        self.trunk = trunk
        self.options = options

    def load(self, checkpoint: str | None) -> PoseMachine:
        """The model to score; by default the bundled accurate one."""
        return load_detector(checkpoint or "accurate", self.trunk)

    def loss(self, model: PoseMachine, batch: People, skeleton: Skeleton) -> Tensor:
        """Cross-entropy on heatmaps and squared error on fields: the mean over cells and stages."""
        stages = model.every_stage(batch.images)
        device = stages[0].logits.device
        maps, mask = target_maps(batch, skeleton, cells=stages[0].logits.shape[-1])
        targets = Targets(maps.to(device, memory_format=torch.channels_last), mask.to(device))

        total = torch.zeros((), dtype=torch.float32, device=device)
        for logits, fields in stages:
            total = total + _stage_loss(logits, fields, targets)
        return total / len(stages)

    def score(self, model: PoseMachine, photos: list[Photo]) -> dict[str, float]:
        """PCK and its complement, false positives per photo, and AP."""
        detections = []
        counts = []
        for photo in tqdm(photos, "detecting", leave=False, disable=None):
            people = detect(photo.image(), model, **self.options)
            detections.append(people)
            counts.append(count_photo(people, photo))

        correct = sum(count.correct_joints for count in counts)
        labelled = sum(count.labelled_joints for count in counts)
        spurious = sum(count.spurious_people for count in counts)
        pck = correct / max(labelled, 1)
        precision = average_precision(detections, photos)
        return {
            "pck": pck,
            "missed": 1 - pck,
            "spurious": spurious / len(photos),
            "ap": precision.ap,
            "ap50": precision.ap50,
        }
