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

_BATCH_SIZE = 32


def crop_of_box(box: np.ndarray, model: CropPoseNet) -> Crop:
    """The square crop for the box ``(x0, y0, x1, y1)``. The model sees its middle columns."""
    x0, y0, x1, y1 = map(float, box)
    height, width = model.size
    side = model.margin * max(y1 - y0, (x1 - x0) * height / width)
    return Crop((x0 + x1) / 2, (y0 + y1) / 2, side)


def keypoints_in_crops(
    views: Iterable[tuple[Image.Image, Crop]], model: CropPoseNet, mirror: bool = False
) -> np.ndarray:
    """As :func:`keypoints_in_boxes`, for crops that may be rotated and from several pictures."""
    if model.training:
        raise ValueError("the model is in training mode; call model.eval() first")
    device = next(model.parameters()).device
    has_bfloat16 = device.type == "cuda" or (device.type == "cpu" and has_native_bfloat16())

    # A crop is a square, of which the model sees the middle columns.
    height, width = model.size
    left = (height - width) // 2

    people = []
    for batch in itertools.batched(views, _BATCH_SIZE):
        squares = torch.stack([pixels(crop.cut(picture, height)) for picture, crop in batch])
        images = squares[..., left : left + width].to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16):
            predictions = model.predict(images, mirror)

        for keypoints, (_, crop) in zip(predictions.cpu().numpy(), batch, strict=True):
            # Rescale x from the model's columns to the square, then map x and y to the picture.
            keypoints[:, 0] = (left + keypoints[:, 0] * width) / height
            keypoints[:, :2] = crop.outside(keypoints[:, :2])
            people.append(keypoints[model.skeleton.mirrored] if crop.mirrored else keypoints)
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
    top_left, bottom_right = corners[:, :2], corners[:, 2:]
    if not (np.isfinite(corners).all() and (bottom_right > top_left).all()):
        raise ValueError("each box must be finite x0, y0, x1, y1, with x0 < x1 and y0 < y1")

    picture = read_image(image)
    views = [(picture, crop_of_box(box, model)) for box in corners]
    return keypoints_in_crops(views, model, mirror)
