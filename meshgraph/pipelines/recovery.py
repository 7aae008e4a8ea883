"""From a picture to each person's mesh."""

import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from meshgraph.geometry.cameras import Camera
from meshgraph.geometry.crops import Crop, pixels
from meshgraph.io.images import read_image
from meshgraph.models import DeFormer
from meshgraph.nn.fusion.acceleration import fuse_inference_in_place
from meshgraph.pipelines.detection import DetectorSource, detect
from meshgraph.trunks import Folder
from meshgraph.weights import ASSETS, load_model

MAX_PEOPLE = 1000
_BATCH_SIZE = 4

# A keypoint is reliable if it reaches this fraction of its person's highest confidence, or is among
# their _MIN_RELIABLE most confident keypoints.
_RELIABLE_FRACTION = 0.25
_MIN_RELIABLE = 6

# Margins around a bounding box, as multiples of its long side.
_OUTLIER_MARGIN = 1.0  # around the reliable keypoints; any keypoint beyond it is an outlier
_BOX_MARGIN = 0.1

type RecovererSource = DeFormer | str | os.PathLike[str] | None
"""A DeFormer, a checkpoint, or ``None`` for the bundled model."""


class Person(NamedTuple):
    """Metres in camera axes: x right, y down and z away, with 0 between the hips."""

    vertices: np.ndarray
    """``[N, 3]``, in the order of the model's body."""
    faces: np.ndarray
    """``[F, 3]``."""
    joints: np.ndarray
    """``[14, 3]`` in the layout ``lsp14``, or the model's own."""
    keypoints: np.ndarray
    """``[17, 2]``: ``coco17`` in the picture's pixels."""
    camera: Camera
    """``camera.project(vertices)`` gives the picture's pixels."""
    box: np.ndarray
    """x0, y0, x1, y1."""


@torch.no_grad()
def recover(
    image: Any,
    boxes: Any = None,
    model: RecovererSource = None,
    trunk: Folder = None,
    detector: DetectorSource = "accurate",
) -> list[Person]:
    """Estimates the mesh of each person in a picture. Everyone is taken to be of ordinary size.

    Args:
        image: As for :func:`meshgraph.detect`.
        boxes: ``(x0, y0, x1, y1)`` in pixels around each person; by default from ``detector``.
        model: A DeFormer or its checkpoint, in place of the bundled one. A DeFormer is used as it
            is, so pass it through :func:`~meshgraph.nn.accelerate` first.
        trunk: A folder with the frozen trunk's ``model.safetensors``, to use without a download.
        detector: What :func:`meshgraph.detect` takes as its ``model``.
    """
    picture = read_image(image)
    deformer = load_recoverer(model, trunk)
    if deformer.training:
        raise ValueError("the model is in training mode; call model.eval() first")

    if boxes is None:
        boxes = boxes_around(detect(picture, detector, trunk=trunk), picture.size)
    else:
        boxes = _checked_boxes(boxes, picture.size)

    faces = deformer.template.faces.long().cpu().numpy()
    people = []
    for batch in itertools.batched(boxes, _BATCH_SIZE):
        people += _recover_batch(deformer, picture, batch, faces)
    return people


def _recover_batch(
    model: DeFormer, picture: Image.Image, boxes: Sequence[np.ndarray], faces: np.ndarray
) -> list[Person]:
    crops = [Crop.around(box, model.margin) for box in boxes]
    images = torch.stack([pixels(crop.cut(picture, model.size)) for crop in crops])
    meshes = model(images.to(model.template.nodes.device))
    vertices = meshes.vertices.cpu().numpy()
    joints = meshes.joints.cpu().numpy()
    keypoints = meshes.keypoints.cpu().numpy()
    scales = meshes.scale.cpu().numpy()
    origins = meshes.origin.cpu().numpy()

    people = []
    for index, crop in enumerate(crops):
        pixels_per_metre = float(crop.side / scales[index])
        origin_xy = origins[index, :2]
        person = Person(
            vertices=vertices[index],
            faces=faces,
            joints=joints[index],
            keypoints=crop.outside(keypoints[index]),
            camera=Camera(pixels_per_metre, crop.outside(origin_xy)),
            box=boxes[index],
        )
        people.append(person)
    return people


def load_recoverer(source: RecovererSource = None, trunk: Folder = None) -> DeFormer:
    """The bundled DeFormer or that of a checkpoint, accelerated. A given one is left as it is."""
    if isinstance(source, DeFormer):
        return source
    if source is None:
        return _load_bundled(None if trunk is None else Path(trunk))
    return _load_checkpoint(source, trunk)


@functools.cache
def _load_bundled(trunk: Folder) -> DeFormer:
    model = _load_checkpoint(ASSETS / "deformer.safetensors", trunk)
    return model.requires_grad_(False)


def _load_checkpoint(path: str | os.PathLike[str], trunk: Folder) -> DeFormer:
    return fuse_inference_in_place(load_model(path, kind=DeFormer, trunk=trunk))


def boxes_around(people: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """``[P, 4]``: the bounding boxes of keypoints ``[P, 17, 3]``, clipped to the picture.

    A doubtful keypoint far from the reliable ones is left out, since it is likely someone else's.
    """
    points = people[..., :2]
    confidence = people[..., 2:]
    is_found = confidence > 0

    ascending = np.sort(confidence, axis=1)
    highest = ascending[:, [-1]]
    cutoff = np.minimum(_RELIABLE_FRACTION * highest, ascending[:, [-_MIN_RELIABLE]])
    is_reliable = is_found & (confidence >= cutoff)

    low, high = _bounding_box(points, is_reliable, _OUTLIER_MARGIN)
    is_outlier = ((points < low) | (points > high)).any(-1, keepdims=True)

    low, high = _bounding_box(points, is_found & ~is_outlier, _BOX_MARGIN)
    return np.concatenate([low[:, 0].clip(0, size), high[:, 0].clip(0, size)], axis=1)


def _bounding_box(
    points: np.ndarray, mask: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray]:
    """The top-left and bottom-right corners ``[P, 1, 2]`` around the points in ``mask``.

    ``margin`` is a multiple of the box's long side.
    """
    points = np.where(mask, points, np.nan)
    low = np.fmin.reduce(points, axis=1, keepdims=True)
    high = np.fmax.reduce(points, axis=1, keepdims=True)
    padding = margin * (high - low).max(-1, keepdims=True)
    return low - padding, high + padding


def _checked_boxes(boxes: Any, picture_size: tuple[int, int]) -> np.ndarray:
    """A user's box or boxes as ``[P, 4]``."""
    if isinstance(boxes, torch.Tensor):
        boxes = boxes.detach().cpu().numpy()
    boxes = np.array(boxes, dtype=float, ndmin=2)
    if boxes.size == 0:
        return boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,) or len(boxes) > MAX_PEOPLE:
        raise ValueError(
            f"boxes must have shape [people, 4] for up to {MAX_PEOPLE:,} people, "
            f"got {list(boxes.shape)}"
        )

    width, height = picture_size
    for box in boxes:
        x0, y0, x1, y1 = box
        if not (np.isfinite(box).all() and x0 < x1 and y0 < y1 and max(x1 - x0, y1 - y0) > 1):
            raise ValueError(
                f"a box is (x0, y0, x1, y1) in pixels, with x0 < x1 and y0 < y1; got {box.tolist()}"
            )
        if x1 <= 0 or y1 <= 0 or x0 >= width or y0 >= height:
            raise ValueError(
                f"the box {box.tolist()} lies outside the picture of {width} x {height}"
            )
    return boxes
