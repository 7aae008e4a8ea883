"""What is particular to training a crop model: its loss and its scores."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.coco import COCO17, Photo
from meshgraph.datasets.detection.crop_sources import Label
from meshgraph.datasets.detection.person_crops import Crops
from meshgraph.geometry.crops import Crop
from meshgraph.graphs import Skeleton
from meshgraph.keypoints.heatmaps import cell_offsets, gaussian_maps
from meshgraph.models import CropPoseNet
from meshgraph.models.crop_pose import CropMaps
from meshgraph.pipelines.crop_keypoints import crop_of_box, keypoints_in_crops
from meshgraph.training.keypoint_metrics import LIMBS, average_precision, hits
from meshgraph.trunks import Folder
from meshgraph.weights import load_model

_SPREADS = {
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
OKS_SIGMAS = torch.tensor([_SPREADS[n.rpartition("_")[2]] for n in CropPoseNet.skeleton.names])
"""COCO's spread of each joint. Heels and toes take the ankle's."""

_TARGET_SIGMA = 1.25  # cells
_SLACK = 0.12  # how far a rough joint may be off, in square roots of the person's area
_LEAST_SLACK = 4.0  # cells
_ABSENT_WEIGHT = 0.5
_BINS = 10


def keypoint_similarity(offsets: Tensor, areas: Tensor, sigmas: Tensor) -> Tensor:
    """COCO's OKS of each joint ``[P, J]``, from its error ``[P, J, 2]`` and the areas ``[P]``."""
    variance = areas.clamp(min=1e-6).unsqueeze(1) * (2 * sigmas).square()
    return (-offsets.square().sum(-1) / (2 * variance)).exp()


def heatmap_loss(log_heatmaps: Tensor, batch: Crops) -> Tensor:
    """The mean over labelled joints of the cross-entropy against a Gaussian.

    For a rough joint it is that of lying anywhere in a square around its point, which teaches left
    from right but pulls to no place within the square.
    """
    height, width = log_heatmaps.shape[2:]
    targets = gaussian_maps(batch.points, height, width, _TARGET_SIGMA)
    exact = -(targets * log_heatmaps).sum((2, 3))
    dx, dy = cell_offsets(batch.points, height, width)
    slack = (_SLACK * (batch.areas * height * width).sqrt()).clamp(min=_LEAST_SLACK)
    slack = slack.view(-1, 1, 1, 1)
    far = (dx.abs() > slack) | (dy.abs() > slack)
    rough = -log_heatmaps.masked_fill(far, -1e4).logsumexp((2, 3))
    labelled = batch.labels >= int(Label.ROUGH)
    losses = torch.where(batch.labels == int(Label.EXACT), exact, rough)
    return (losses * labelled).sum() / labelled.sum().clamp(min=1)


def confidence_loss(maps: CropMaps, batch: Crops, sigmas: Tensor) -> Tensor:
    """Binary cross-entropy against the OKS of the model's own points, or 0 for absent joints."""
    height, width = maps.log_heatmaps.shape[2:]
    dx, dy = (maps.points - batch.points).unbind(-1)
    offsets = torch.stack([dx * width, dy * height], -1)
    similarity = keypoint_similarity(offsets, batch.areas * height * width, sigmas)
    exact = batch.labels == int(Label.EXACT)
    weights = exact + _ABSENT_WEIGHT * (batch.labels == int(Label.ABSENT))
    losses = functional.binary_cross_entropy_with_logits(
        maps.confidence_logits, similarity * exact, reduction="none"
    )
    return (losses * weights).sum() / weights.sum().clamp(min=1)


def calibration_error(confidence: np.ndarray, similarity: np.ndarray) -> float:
    """The mean gap between confidence and OKS, with joints gathered in ten bins of confidence."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - similarity)).sum() / len(confidence))


def _labelled(photo: Photo) -> np.ndarray:
    """``[P]``: who has keypoints and a box."""
    return photo.keypoints[..., 2].any(1) & (photo.boxes[:, 2:] > photo.boxes[:, :2]).any(1)


def _views(photos: list[Photo], model: CropPoseNet) -> Iterator[tuple[Image.Image, Crop]]:
    for photo in photos:
        image = photo.image()
        for box in photo.boxes[_labelled(photo)]:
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
        found = keypoints_in_crops(_views(photos, model), model, self.mirror)[:, : len(COCO17)]
        truth = np.concatenate([photo.keypoints[_labelled(photo)] for photo in photos])
        boxes = np.concatenate([photo.boxes[_labelled(photo)] for photo in photos])
        areas = np.concatenate([photo.areas[_labelled(photo)] for photo in photos])
        prominent = np.concatenate([photo.prominent()[_labelled(photo)] for photo in photos])
        labelled = truth[..., 2] > 0

        ends = np.cumsum([_labelled(photo).sum() for photo in photos])
        scores = average_precision(np.split(found, ends[:-1]), photos)
        met = hits(found, truth, boxes)[prominent][:, LIMBS].sum()
        offsets = torch.from_numpy(found[..., :2] - truth[..., :2])
        similarity = keypoint_similarity(
            offsets, torch.from_numpy(areas), OKS_SIGMAS[: len(COCO17)]
        ).numpy()
        return scores | {
            "ap_shortfall": 1 - scores["ap"],
            "pck": float(met / max(labelled[prominent][:, LIMBS].sum(), 1)),
            "oks": float(similarity[labelled].mean()),
            "confidence": float(found[labelled, 2].mean()),
            "calibration_error": calibration_error(found[labelled, 2], similarity[labelled]),
        }
