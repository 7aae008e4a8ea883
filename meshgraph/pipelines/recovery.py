"""From a picture to each person's mesh."""

import functools
import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from meshgraph.geometry.cameras import Camera
from meshgraph.geometry.crops import Crop, pixels
from meshgraph.io.images import read_image
from meshgraph.models import DeFormer
from meshgraph.pipelines.detection import detect
from meshgraph.trunks import Folder
from meshgraph.weights import ASSETS, load_model

MAX_PEOPLE = 1000
_AT_ONCE = 4
_DOUBTFUL, _FEWEST_SURE = 0.25, 6  # of a person's highest confidence; keypoints
type Recoverer = DeFormer | str | os.PathLike[str] | None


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


@functools.cache
def _bundled(trunk: Folder) -> DeFormer:
    return load_model(ASSETS / "deformer.safetensors", kind=DeFormer, trunk=trunk).requires_grad_(
        False
    )


def load_recoverer(source: Recoverer = None, trunk: Folder = None) -> DeFormer:
    """The bundled DeFormer, or that of a checkpoint."""
    if source is None or isinstance(source, DeFormer):
        return _bundled(None if trunk is None else Path(trunk)) if source is None else source
    return load_model(source, kind=DeFormer, trunk=trunk)


def _outline(points: np.ndarray, chosen: np.ndarray, margin: float) -> tuple[np.ndarray, ...]:
    """The corners ``[P, 1, 2]`` around the chosen points, with a margin in long sides."""
    points = np.where(chosen, points, np.nan)
    low, high = (end.reduce(points, 1, keepdims=True) for end in (np.fmin, np.fmax))
    room = margin * (high - low).max(-1, keepdims=True)
    return low - room, high + room


def boxes_around(people: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """``[P, 4]``: the outlines that keypoints ``[P, 17, 3]`` suggest, cut to the picture.

    A doubtful keypoint far from the sure ones is left out, since it is likely someone else's.
    """
    points, confidence = people[..., :2], people[..., 2:]
    ranked, seen = np.sort(confidence, 1), confidence > 0
    sure = confidence >= np.minimum(_DOUBTFUL * ranked[:, [-1]], ranked[:, [-_FEWEST_SURE]])
    low, high = _outline(points, seen & sure, 1.0)
    stray = ((points < low) | (points > high)).any(-1, keepdims=True)
    return np.concatenate([x[:, 0].clip(0, size) for x in _outline(points, seen & ~stray, 0.1)], 1)


def _checked(boxes: Any, size: tuple[int, int]) -> np.ndarray:
    rows = np.array(
        boxes.detach().cpu().numpy() if isinstance(boxes, torch.Tensor) else boxes, float, ndmin=2
    )
    if rows.size == 0:
        return rows.reshape(0, 4)
    if rows.shape[1:] != (4,) or len(rows) > MAX_PEOPLE:
        raise ValueError(
            f"boxes must have shape [people, 4] for up to {MAX_PEOPLE:,} people, "
            f"got {list(rows.shape)}"
        )
    for box in rows:
        if not (
            np.isfinite(box).all() and (box[2:] > box[:2]).all() and (box[2:] - box[:2]).max() > 1
        ):
            raise ValueError(
                f"a box is (x0, y0, x1, y1) in pixels, with x0 < x1 and y0 < y1; got {box.tolist()}"
            )
        if (box[2:] <= 0).any() or (box[:2] >= size).any():
            raise ValueError(
                f"the box {box.tolist()} lies outside the picture of {size[0]} x {size[1]}"
            )
    return rows


@torch.no_grad()
def recover(
    image: Any, boxes: Any = None, model: Recoverer = None, trunk: Folder = None
) -> list[Person]:
    """Estimates the mesh of each person in a picture. Everyone is taken to be of ordinary size.

    Args:
        image: As for :func:`meshgraph.detect`.
        boxes: ``(x0, y0, x1, y1)`` in pixels around each person; by default from ``detect``.
        model: A DeFormer or its checkpoint, in place of the bundled one.
        trunk: A folder with the frozen trunk's ``model.safetensors``, to use without a download.
    """
    picture, net = read_image(image), load_recoverer(model, trunk)
    if net.training:
        raise ValueError("the model is in training mode; call model.eval() first")
    if boxes is None:
        boxes = boxes_around(detect(picture, trunk=trunk), picture.size)
    else:
        boxes = _checked(boxes, picture.size)
    people, faces = [], net.template.faces.long().cpu().numpy()
    for batch in itertools.batched(boxes, _AT_ONCE):
        crops = [Crop.around(box, net.margin) for box in batch]
        views = torch.stack([pixels(crop.cut(picture, net.size)) for crop in crops])
        columns = (x.cpu().numpy() for x in net(views.to(net.template.nodes.device))[:5])
        for box, crop, vertices, joints, keypoints, scale, origin in zip(
            batch, crops, *columns, strict=True
        ):
            camera = Camera(float(crop.side / scale), crop.outside(origin[:2]))
            people.append(Person(vertices, faces, joints, crop.outside(keypoints), camera, box))
    return people
