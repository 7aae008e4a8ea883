"""From a picture and boxes to the 2D keypoints of the person in each box."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image

from meshgraph.geometry.crops import Crop, pixels
from meshgraph.io.images import read_image
from meshgraph.models import CropPoseNet
from meshgraph.trunks import has_native_bfloat16

_AT_ONCE = 32


def crop_of_box(box: np.ndarray, model: CropPoseNet) -> Crop:
    """The square whose middle columns the model sees for the box ``(x0, y0, x1, y1)``."""
    x0, y0, x1, y1 = map(float, box)
    height, width = model.size
    side = model.margin * max(y1 - y0, (x1 - x0) * height / width)
    return Crop((x0 + x1) / 2, (y0 + y1) / 2, side)


def keypoints_in_crops(
    views: Iterable[tuple[Image.Image, Crop]], model: CropPoseNet, mirror: bool = False
) -> np.ndarray:
    """As :func:`keypoints_in_boxes`, for crops that may be turned and from several pictures."""
    if model.training:
        raise ValueError("the model is in training mode; call model.eval() first")
    height, width = model.size
    left = (height - width) // 2
    device = next(model.parameters()).device
    mixed = device.type == "cuda" or (device.type == "cpu" and has_native_bfloat16())
    people = []
    for batch in itertools.batched(views, _AT_ONCE):
        squares = torch.stack([pixels(crop.cut(image, height)) for image, crop in batch])
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            found = model.predict(squares[..., left : left + width].to(device), mirror)
        for person, (_, crop) in zip(found.cpu().numpy(), batch, strict=True):
            person[:, 0] = (left + person[:, 0] * width) / height
            person[:, :2] = crop.outside(person[:, :2])
            people.append(person[model.skeleton.mirrored] if crop.mirrored else person)
    return np.array(people, np.float32).reshape(-1, len(model.skeleton), 3)


def keypoints_in_boxes(
    image: Any, boxes: Any, model: CropPoseNet, mirror: bool = False
) -> np.ndarray:
    """The joints of one person in each box. It runs in bfloat16 where the device has that.

    Args:
        image: A file, a Pillow image, or an RGB array ``[height, width, 3]``.
        boxes: ``[P, 4]``: x0, y0, x1, y1 in pixels, each tight around a person.
        model: From :func:`meshgraph.weights.load_model`.
        mirror: Whether to average with the mirrored crop's result, in twice the time.

    Returns:
        ``[P, 23, 3]`` in the order of ``model.skeleton``, which starts with ``coco17``: x and y in
        pixels, and confidence from 0 to 1.
    """
    corners = np.asarray(boxes, float)
    if corners.shape == (0,):
        corners = corners.reshape(0, 4)
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise ValueError(f"boxes must have shape [people, 4], got {list(corners.shape)}")
    if not (np.isfinite(corners).all() and (corners[:, 2:] > corners[:, :2]).all()):
        raise ValueError("each box must be finite x0, y0, x1, y1, with x0 < x1 and y0 < y1")
    picture = read_image(image)
    views = [(picture, crop_of_box(box, model)) for box in corners]
    return keypoints_in_crops(views, model, mirror)
