"""What is particular to training a pose machine: its targets, its loss and its scores."""

from typing import Any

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

_FIELD_WEIGHT = 0.3


def target_maps(batch: People, skeleton: Skeleton, cells: int) -> tuple[Tensor, Tensor]:
    """The maps ``[B, 56, cells, cells]``, and which cells ``[B, 1, cells, cells]`` count.

    The boxes of people without keypoints do not, except where a labelled person is drawn.
    """
    keypoints = skeleton.convert(batch.keypoints.cpu(), PoseMachine.skeleton, confidence=True)
    keypoints, boxes = keypoints * torch.tensor([cells, cells, 1]), batch.boxes.cpu() * cells
    sizes, limbs = (boxes[..., 2:] - boxes[..., :2]).amax(-1), PoseMachine.limbs.numpy()
    drawn = [
        draw_maps(*view, limbs, cells, cells)
        for view in zip(keypoints.numpy(), sizes.numpy(), strict=True)
    ]
    maps, edges = torch.from_numpy(np.stack(drawn)), torch.arange(cells)
    covered = (boxes[..., :2, None] < edges + 1) & (boxes[..., 2:, None] > edges)
    unlabelled = (keypoints[..., 2] == 0).all(-1)[..., None, None]
    hidden = (covered[:, :, 1, :, None] & covered[:, :, 0, None] & unlabelled).any(1, keepdim=True)
    return maps, ~hidden | (maps.abs().amax(1, keepdim=True) > 0.1)


class DetectionTask:
    """Trains and scores a :class:`~meshgraph.models.PoseMachine`.

    Args:
        trunk: With ``options``, for :func:`meshgraph.detect` when scoring.
    """

    monitor = "missed"

    def __init__(self, trunk: str | None = None, **options: Any) -> None:
        self.trunk, self.options = trunk, options

    def load(self, checkpoint: str | None) -> PoseMachine:
        return load_detector(checkpoint or "accurate", self.trunk)

    def loss(self, model: PoseMachine, batch: People, skeleton: Skeleton) -> Tensor:
        """Cross-entropy on heatmaps and squared error on fields, for a cell of any stage."""
        stages = model.every_stage(batch.images)
        like, joints = stages[0].logits, len(model.skeleton)
        maps, counts = target_maps(batch, skeleton, like.shape[-1])
        maps, counts = (
            maps.to(like.device, memory_format=torch.channels_last),
            counts[:, 0].to(like.device),
        )
        total = like.new_zeros((), dtype=torch.float32)
        for logits, fields in stages:
            heat = functional.binary_cross_entropy_with_logits(
                logits.float(), maps[:, :joints], reduction="none"
            )
            limbs = functional.mse_loss(fields.float(), maps[:, joints:], reduction="none")
            total = total + ((heat.sum(1) + _FIELD_WEIGHT * limbs.sum(1)) * counts).mean()
        return total / len(stages)

    def score(self, model: PoseMachine, photos: list[Photo]) -> dict[str, float]:
        """PCK and its complement, spurious people in a photo, and AP."""
        detections, counts = [], np.zeros(3)
        for photo in tqdm(photos, "detecting", leave=False, disable=None):
            detections.append(detect(photo.image(), model, **self.options))
            counts += count_photo(detections[-1], photo)
        pck = float(counts[0] / max(counts[1], 1))
        scores = {"pck": pck, "missed": 1 - pck, "spurious": float(counts[2] / len(photos))}
        return scores | average_precision(detections, photos)
