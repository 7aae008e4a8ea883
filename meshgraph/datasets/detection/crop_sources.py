"""Photos and cutouts with their labels, decoded once into tensors on a device."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from meshgraph.datasets.coco import COCO17, Photo
from meshgraph.datasets.synthetic.cutouts import CHUNK, SIDE, read_cutouts
from meshgraph.geometry.crops import PADDING
from meshgraph.models import CropPoseNet

_THREADS = 8


class Label(IntEnum):
    """What is known of a joint."""

    UNKNOWN = 0
    """Nothing, as of a foot in COCO."""
    ABSENT = 1
    """It is outside the crop, or COCO's annotators could not place it."""
    ROUGH = 2
    """It is near its point. A rig's hips and shoulders are not quite where people put them."""
    EXACT = 3


class Persons(NamedTuple):
    """``P`` people, in the pixels of their pictures."""

    pictures: Tensor
    """``[P]``: which picture shows each."""
    points: Tensor
    """``[P, 23, 2]``."""
    labels: Tensor
    """``[P, 23]``: a :class:`Label`."""
    boxes: Tensor
    """``[P, 4]``."""
    areas: Tensor

    def take(self, rows: Tensor) -> "Persons":
        return Persons._make(column[rows] for column in self)

    def to(self, device: torch.device) -> "Persons":
        return Persons._make(column.to(device) for column in self)


def _decode(photo: Photo, side: int) -> tuple[Tensor, tuple[int, int]]:
    image = photo.image()
    if max(image.size) > side:
        width, height = (max(round(length * side / max(image.size)), 1) for length in image.size)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    square = Image.new("RGB", (side, side), PADDING)
    square.paste(image)
    return torch.from_numpy(np.array(square)), image.size


def load_photos(
    photos: Sequence[Photo], feet: Sequence[np.ndarray], side: int, device: torch.device
) -> tuple[Tensor, Tensor, Persons]:
    """The pictures ``[N, side, side, 3]``, their widths and heights, and their labelled people.

    Larger photos are shrunk. Each lies at the top left of its square.

    Args:
        feet: From :func:`~meshgraph.datasets.detection.feet.read_feet`.
    """
    pictures = torch.empty(len(photos), side, side, 3, dtype=torch.uint8, device=device)
    sizes = []
    with ThreadPoolExecutor(_THREADS) as pool:
        for index, (square, size) in enumerate(pool.map(lambda p: _decode(p, side), photos)):
            pictures[index] = square
            sizes.append(size)
    owners = np.repeat(np.arange(len(photos)), [len(photo.boxes) for photo in photos])
    zoom = (np.array(sizes)[:, 1] / [photo.height for photo in photos])[owners]
    bodies = np.concatenate([photo.keypoints for photo in photos])
    keypoints = np.concatenate([bodies, np.concatenate(feet)], 1)
    boxes = np.concatenate([photo.boxes for photo in photos])
    areas = np.concatenate([photo.areas for photo in photos])
    is_foot = np.arange(keypoints.shape[1]) >= len(COCO17)
    labels = np.where(
        keypoints[..., 2] > 0, Label.EXACT, np.where(is_foot, Label.UNKNOWN, Label.ABSENT)
    )
    persons = Persons(
        pictures=torch.from_numpy(owners),
        points=torch.from_numpy(keypoints[..., :2] * zoom[:, None, None]).float(),
        labels=torch.from_numpy(labels),
        boxes=torch.from_numpy(boxes * zoom[:, None]).float(),
        areas=torch.from_numpy(areas * zoom**2).float(),
    )
    usable = bodies[..., 2].any(1) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    persons = persons.take(torch.from_numpy(usable))
    return pictures, torch.tensor(sizes).float().to(device), persons.to(device)


def load_cutouts(files: Sequence[Path], device: torch.device) -> tuple[Tensor, Persons]:
    """The pictures ``[N, S, S, 4]``, and the person in each."""
    count = CHUNK * len(files)
    pictures = torch.empty(count, SIDE, SIDE, 4, dtype=torch.uint8, device=device)
    chunks = []
    with ThreadPoolExecutor(_THREADS) as pool:
        for part, chunk in zip(pictures.split(CHUNK), pool.map(read_cutouts, files), strict=True):
            part.copy_(chunk.pop("images"))
            chunks.append(chunk)
    rough = torch.tensor([n.endswith(("hip", "shoulder")) for n in CropPoseNet.skeleton.names])
    persons = Persons(
        pictures=torch.arange(count),
        points=torch.cat([chunk["keypoints"] for chunk in chunks]),
        labels=torch.where(rough, int(Label.ROUGH), int(Label.EXACT)).repeat(count, 1),
        boxes=torch.cat([chunk["boxes"] for chunk in chunks]),
        areas=torch.cat([chunk["areas"] for chunk in chunks]),
    )
    return pictures, persons.to(device)
