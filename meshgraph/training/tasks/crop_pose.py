"""What is particular to training a crop model: its loss and its scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.coco import COCO17, Photo
from meshgraph.datasets.detection.labels import Label, has_point
from meshgraph.datasets.detection.person_crops import Crops
from meshgraph.geometry.crops import Crop
from meshgraph.graphs import Skeleton
from meshgraph.keypoints.heatmaps import cell_offsets, gaussian_maps
from meshgraph.models import CropPoseNet
from meshgraph.models.crop_pose import CropMaps
from meshgraph.pipelines.crop_keypoints import crop_of_box, keypoints_in_crops
from meshgraph.training.keypoint_metrics import LIMBS, average_precision, correct_keypoints
from meshgraph.trunks import Folder
from meshgraph.weights import load_model

_SIGMAS_BY_KIND = {
    "nose": 0.026,
    "eye": 0.025,
    "ear": 0.035,
    "shoulder": 0.079,
    "elbow": 0.072,
    "wrist": 0.062,
    "hip": 0.107,
    "knee": 0.087,
    "ankle": 0.089,
    "toe": 0.089,
    "heel": 0.089,
}
OKS_SIGMAS = torch.tensor(
    [_SIGMAS_BY_KIND[name.split("_")[-1]] for name in CropPoseNet.skeleton.names]
)
"""COCO's standard deviation of each joint. Heels and toes take the ankle's."""

_TARGET_SIGMA = 1.25  # cells
_ROUGH_TOLERANCE = 0.12  # how far a rough joint may be off, in square roots of the person's area
_MIN_ROUGH_TOLERANCE = 4.0  # cells
_LOG_OF_ZERO = -1e4  # finite, so that an empty square gives no NaN
_ABSENT_WEIGHT = 0.5
_CALIBRATION_BINS = 10


def keypoint_similarity(offsets: Tensor, areas: Tensor, sigmas: Tensor) -> Tensor:
    """COCO's OKS of each joint ``[P, J]``, from its error ``[P, J, 2]`` and the areas ``[P]``."""
    variance = areas.clamp(min=1e-6).unsqueeze(1) * (2 * sigmas).square()
    return (-offsets.square().sum(-1) / (2 * variance)).exp()


def _exact_losses(log_heatmaps: Tensor, batch: Crops) -> Tensor:
    """``[B, J]``: the cross-entropy against a Gaussian at each point."""
    height, width = log_heatmaps.shape[2:]
    targets = gaussian_maps(batch.points, height, width, _TARGET_SIGMA)
    return -(targets * log_heatmaps).sum((2, 3))


def _rough_losses(log_heatmaps: Tensor, batch: Crops) -> Tensor:
    """``[B, J]``: the negative log of the heatmap's probability in a square around each point."""
    height, width = log_heatmaps.shape[2:]
    person_sizes = (batch.areas * height * width).sqrt()
    tolerance = (_ROUGH_TOLERANCE * person_sizes).clamp(min=_MIN_ROUGH_TOLERANCE).view(-1, 1, 1, 1)
    dx, dy = cell_offsets(batch.points, height, width)
    outside = (dx.abs() > tolerance) | (dy.abs() > tolerance)
    return -log_heatmaps.masked_fill(outside, _LOG_OF_ZERO).logsumexp((2, 3))


def heatmap_loss(log_heatmaps: Tensor, batch: Crops) -> Tensor:
    """The mean over labelled joints of the cross-entropy against a Gaussian.

    A rough joint need only lie in a square around its point. That teaches left from right, but
    prefers no position within the square.
    """
    losses = torch.where(
        batch.labels == int(Label.EXACT),
        _exact_losses(log_heatmaps, batch),
        _rough_losses(log_heatmaps, batch),
    )
    labelled = has_point(batch.labels)
    return (losses * labelled).sum() / labelled.sum().clamp(min=1)


def confidence_loss(maps: CropMaps, batch: Crops, sigmas: Tensor) -> Tensor:
    """Binary cross-entropy against the OKS of the model's own points, or 0 for absent joints."""
    height, width = maps.log_heatmaps.shape[2:]
    dx, dy = (maps.points - batch.points).unbind(-1)
    offsets = torch.stack([dx * width, dy * height], -1)
    similarity = keypoint_similarity(offsets, batch.areas * height * width, sigmas)

    is_exact = batch.labels == int(Label.EXACT)
    is_absent = batch.labels == int(Label.ABSENT)
    weights = is_exact + _ABSENT_WEIGHT * is_absent
    losses = functional.binary_cross_entropy_with_logits(
        maps.confidence_logits, similarity * is_exact, reduction="none"
    )
    return (losses * weights).sum() / weights.sum().clamp(min=1)


def calibration_error(confidence: np.ndarray, similarity: np.ndarray) -> float:
    """The expected calibration error: the mean gap between confidence and OKS, over ten bins."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, weights=confidence - similarity)
    return float(np.abs(gaps).sum() / len(confidence))


class _People(NamedTuple):
    """The labels of ``P`` people, as a :class:`~meshgraph.datasets.coco.Photo` gives them."""

    keypoints: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    prominent: np.ndarray


def _is_scored(photo: Photo) -> np.ndarray:
    """``[P]``: who has keypoints and a box."""
    return (photo.keypoint_counts > 0) & (photo.box_sizes > 0).any(1)


def _scored_people(photos: list[Photo]) -> _People:
    """The scored people of all photos, in the order of :func:`_crops`."""
    scored = np.concatenate([_is_scored(photo) for photo in photos])
    return _People(
        keypoints=np.concatenate([photo.keypoints for photo in photos])[scored],
        boxes=np.concatenate([photo.boxes for photo in photos])[scored],
        areas=np.concatenate([photo.areas for photo in photos])[scored],
        prominent=np.concatenate([photo.prominent() for photo in photos])[scored],
    )


def _crops(photos: list[Photo], model: CropPoseNet) -> Iterator[tuple[Image.Image, Crop]]:
    """The picture and the crop of each person who is scored."""
    for photo in photos:
        image = photo.image()
        for box in photo.boxes[_is_scored(photo)]:
            yield image, crop_of_box(box, model)


class CropPoseTask:
    """Trains and scores a :class:`~meshgraph.models.CropPoseNet`.

    Args:
        trunk: A folder with the trunk's ``model.safetensors``, to load without a download.
        mirror: Whether scoring averages with the mirrored crop's result.
    """

    monitor = "ap_shortfall"

    def __init__(self, trunk: Folder = None, mirror: bool = True) -> None:
        self.trunk = trunk
        self.mirror = mirror
        self._sigmas = OKS_SIGMAS

    def load(self, checkpoint: str | None) -> CropPoseNet:
        """The model to score."""
        if checkpoint is None:
            raise ValueError("add checkpoint=... to the command")
        return load_model(checkpoint, kind=CropPoseNet, trunk=self.trunk)

    def loss(self, model: CropPoseNet, batch: Crops, skeleton: Skeleton) -> Tensor:
        """The sum of :func:`heatmap_loss` and :func:`confidence_loss`."""
        maps = model(batch.images)
        self._sigmas = self._sigmas.to(batch.points.device)  # only the first step copies
        return heatmap_loss(maps.log_heatmaps, batch) + confidence_loss(maps, batch, self._sigmas)

    def score(self, model: CropPoseNet, photos: list[Photo]) -> dict[str, float]:
        """AP and its complement, limb PCK and calibration, on the boxes of labelled people."""
        predicted = keypoints_in_crops(_crops(photos, model), model, self.mirror)[:, : len(COCO17)]
        labels = _scored_people(photos)

        people_per_photo = [_is_scored(photo).sum() for photo in photos]
        detections = np.split(predicted, np.cumsum(people_per_photo)[:-1])
        precision = average_precision(detections, photos)

        labelled = labels.keypoints[..., 2] > 0
        correct = correct_keypoints(predicted, labels.keypoints, labels.boxes)
        num_correct = correct[labels.prominent][:, LIMBS].sum()
        num_labelled = labelled[labels.prominent][:, LIMBS].sum()

        offsets = torch.from_numpy(predicted[..., :2] - labels.keypoints[..., :2])
        sigmas = OKS_SIGMAS[: len(COCO17)]
        oks = keypoint_similarity(offsets, torch.from_numpy(labels.areas), sigmas).numpy()[labelled]
        confidence = predicted[labelled, 2]
        return {
            "ap": precision.ap,
            "ap50": precision.ap50,
            "ap_shortfall": 1 - precision.ap,
            "pck": float(num_correct / max(num_labelled, 1)),
            "oks": float(oks.mean()),
            "confidence": float(confidence.mean()),
            "calibration_error": calibration_error(confidence, oks),
        }
