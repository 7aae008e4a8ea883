"""Photos and cutouts with their labels, decoded once into tensors on a device."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from meshgraph.datasets.coco import COCO17, Photo
from meshgraph.datasets.detection.labels import Label
from meshgraph.datasets.synthetic.cutouts import CUTOUT_SIDE, CUTOUTS_PER_FILE, read_cutouts
from meshgraph.geometry.crops import PADDING
from meshgraph.models import CropPoseNet

_THREADS = 8


class Persons(NamedTuple):
    """``P`` people, in the pixels of their pictures."""

    picture_indices: Tensor
    """``[P]``: which picture shows each."""
    points: Tensor
    """``[P, 23, 2]``."""
    labels: Tensor
    """``[P, 23]``: a :class:`Label`."""
    boxes: Tensor
    """``[P, 4]``: x0, y0, x1, y1."""
    areas: Tensor
    """``[P]``: how many pixels each covers."""

    def take(self, rows: Tensor) -> "Persons":
        return Persons._make(column[rows] for column in self)

    def followed_by(self, others: "Persons") -> "Persons":
        return Persons._make(torch.cat(columns) for columns in zip(self, others, strict=True))

    def to(self, device: torch.device) -> "Persons":
        return Persons._make(column.to(device) for column in self)


class DecodedPhotos(NamedTuple):
    """``N`` photos."""

    pictures: Tensor
    """``[N, S, S, 3]`` bytes. Each photo lies at the top left of its square."""
    sizes: Tensor
    """``[N, 2]``: the photos' widths and heights within those squares."""
    persons: Persons
    """The people who have keypoints and a box."""


class DecodedCutouts(NamedTuple):
    """``N`` cutouts."""

    pictures: Tensor
    """``[N, S, S, 4]`` bytes: RGBA with premultiplied alpha."""
    persons: Persons
    """The person in each cutout."""


def _decode(photo: Photo, side: int) -> tuple[Tensor, tuple[int, int]]:
    """A square ``[side, side, 3]`` with the photo in it, and the photo's width and height there."""
    image = photo.image()
    long_side = max(image.size)
    if long_side > side:
        width, height = (max(round(length * side / long_side), 1) for length in image.size)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    square = Image.new("RGB", (side, side), PADDING)
    square.paste(image)
    return torch.from_numpy(np.array(square)), image.size


def _labelled_persons(
    photos: Sequence[Photo], feet: Sequence[np.ndarray], zooms: np.ndarray
) -> Persons:
    """The people who have keypoints and a box, in photos that were scaled by ``zooms`` ``[N]``."""
    picture_indices = np.repeat(np.arange(len(photos)), [len(photo.boxes) for photo in photos])
    zoom = zooms[picture_indices]
    body_keypoints = np.concatenate([photo.keypoints for photo in photos])
    keypoints = np.concatenate([body_keypoints, np.concatenate(feet)], 1)
    boxes = np.concatenate([photo.boxes for photo in photos])
    areas = np.concatenate([photo.areas for photo in photos])

    # COCO labels no feet, so a foot without a point may still be in the picture.
    is_foot = np.arange(keypoints.shape[1]) >= len(COCO17)
    label_without_point = np.where(is_foot, Label.UNKNOWN, Label.ABSENT)
    is_labelled = keypoints[..., 2] > 0
    labels = np.where(is_labelled, Label.EXACT, label_without_point)
    persons = Persons(
        picture_indices=torch.from_numpy(picture_indices),
        points=torch.from_numpy(keypoints[..., :2] * zoom[:, None, None]).float(),
        labels=torch.from_numpy(labels),
        boxes=torch.from_numpy(boxes * zoom[:, None]).float(),
        areas=torch.from_numpy(areas * zoom**2).float(),
    )

    has_keypoints = body_keypoints[..., 2].any(1)
    has_box = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return persons.take(torch.from_numpy(has_keypoints & has_box))


def load_photos(
    photos: Sequence[Photo], feet: Sequence[np.ndarray], side: int, device: torch.device
) -> DecodedPhotos:
    """Decodes the photos into squares of ``side`` pixels. Larger ones are shrunk.

    Args:
        feet: From :func:`~meshgraph.datasets.detection.feet.read_feet`.
    """
    pictures = torch.empty(len(photos), side, side, 3, dtype=torch.uint8, device=device)
    sizes = []
    with ThreadPoolExecutor(_THREADS) as pool:
        decoded = pool.map(functools.partial(_decode, side=side), photos)
        for index, (square, size) in enumerate(decoded):
            pictures[index] = square
            sizes.append(size)

    zooms = np.array(sizes)[:, 1] / [photo.height for photo in photos]
    persons = _labelled_persons(photos, feet, zooms)
    return DecodedPhotos(pictures, torch.tensor(sizes).float().to(device), persons.to(device))


def load_cutouts(files: Sequence[Path], device: torch.device) -> DecodedCutouts:
    """Reads the files of a :class:`~meshgraph.datasets.Cutouts`."""
    num_cutouts = CUTOUTS_PER_FILE * len(files)
    pictures = torch.empty(
        num_cutouts, CUTOUT_SIDE, CUTOUT_SIDE, 4, dtype=torch.uint8, device=device
    )
    points = []
    boxes = []
    areas = []
    with ThreadPoolExecutor(_THREADS) as pool:
        chunks = pool.map(read_cutouts, files)
        for destination, chunk in zip(pictures.split(CUTOUTS_PER_FILE), chunks, strict=True):
            destination.copy_(chunk.images)
            points.append(chunk.keypoints)
            boxes.append(chunk.boxes)
            areas.append(chunk.areas)

    names = CropPoseNet.skeleton.names
    is_rough = torch.tensor([name.endswith(("hip", "shoulder")) for name in names])
    persons = Persons(
        picture_indices=torch.arange(num_cutouts),
        points=torch.cat(points),
        labels=torch.where(is_rough, int(Label.ROUGH), int(Label.EXACT)).repeat(num_cutouts, 1),
        boxes=torch.cat(boxes),
        areas=torch.cat(areas),
    )
    return DecodedCutouts(pictures, persons.to(device))
