"""From a picture to everyone's 2D keypoints."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from meshgraph.geometry.crops import pixels
from meshgraph.graphs import Skeleton
from meshgraph.io.images import read_image
from meshgraph.keypoints.grouping import group_people, without_doubles
from meshgraph.models import PoseMachine
from meshgraph.trunks import Folder
from meshgraph.weights import ASSETS, load_model

PRESETS = ("accurate", "fast")
THRESHOLD = 0.3
MAX_SIZE = 2048
_LONGEST = 3  # times ``size``: a panorama is scaled by its length
type Detector = PoseMachine | str | os.PathLike[str]
type Detect = functools.partial[np.ndarray]
_MIRRORED = PoseMachine.skeleton.mirrored
_COCO17 = [PoseMachine.skeleton.index(name) for name in Skeleton.named("coco17").names]


@functools.cache
def _preset(name: str, trunk: Folder) -> PoseMachine:
    return load_model(
        ASSETS / f"pose_{name}.safetensors", kind=PoseMachine, trunk=trunk
    ).requires_grad_(False)


def load_detector(source: Detector = "accurate", trunk: Folder = None) -> PoseMachine:
    """A preset, or the pose machine in a checkpoint."""
    if isinstance(source, PoseMachine):
        return source
    if source in PRESETS:
        return _preset(str(source), None if trunk is None else Path(trunk))
    if not Path(source).exists():
        raise ValueError(f"the model must be {' or '.join(PRESETS)} or a checkpoint, got {source}")
    return load_model(source, kind=PoseMachine, trunk=trunk)


def detect(
    image: Any,
    model: Detector = "accurate",
    size: int | None = None,
    stages: int | None = None,
    threshold: float = THRESHOLD,
    trunk: Folder = None,
) -> np.ndarray:
    """Finds everyone in a picture.

    Args:
        image: A file, a Pillow image, or an RGB array ``[height, width, 3]``. EXIF rotation is
            applied, so the result refers to the picture as a viewer shows it.
        model: ``"accurate"``, ``"fast"``, or a pose machine or its checkpoint.
        size: The picture is scaled to the area of a square with this side; by default 384. Raise
            it if people are under a quarter of the picture's height.
        stages: How many of the model's stages to run.
        threshold: The least mean of a person's six highest confidences.
        trunk: A folder with the frozen trunk's ``model.safetensors``, to use without a download.

    Returns:
        ``[people, 17, 3]`` in the layout ``coco17``: x and y in pixels, and confidence from 0 to 1.
        A joint that was not found is all zeros. The surest person is first.

    Example:
        >>> detect(np.zeros((240, 320, 3), np.uint8), "fast").shape
        (0, 17, 3)
    """
    return detector(model, size, stages, threshold, trunk)(image)


def detector(
    model: Detector = "accurate",
    size: int | None = None,
    stages: int | None = None,
    threshold: float = THRESHOLD,
    trunk: Folder = None,
) -> Detect:
    """:func:`detect` as a function of the image alone, with its model loaded and checked."""
    machine = load_detector(model, trunk)
    size, stages = (
        machine.size if size is None else size,
        len(machine.stages) if stages is None else stages,
    )
    if not (32 <= size <= MAX_SIZE and 0 < stages <= len(machine.stages) and 0 <= threshold <= 1):
        raise ValueError(
            f"size must be from 32 to {MAX_SIZE}, stages from 1 to {len(machine.stages)} and "
            f"threshold from 0 to 1; got {size}, {stages} and {threshold}"
        )
    if machine.training:
        raise ValueError("the model is in training mode; call model.eval() first")
    return functools.partial(
        _detect, machine=machine, size=size, stages=stages, threshold=threshold
    )


@torch.no_grad()
def _detect(
    image: Any, machine: PoseMachine, size: int, stages: int, threshold: float
) -> np.ndarray:
    picture = read_image(image)
    given = np.array(picture.size)
    scale = size * min(given.prod(dtype=float) ** -0.5, _LONGEST / given.max())
    cell = 2 * machine.stride  # whole cells, so that none is mostly padding
    scaled = (np.maximum((given * scale / cell).round(), 1) * cell).astype(int)
    picture = picture.resize(tuple(scaled), Image.Resampling.BILINEAR, reducing_gap=2)
    maps = machine(pixels(picture)[None].to(machine.norm.weight.device), stages)
    heatmaps, fields = (x[0].float().cpu().numpy() for x in (maps.heatmaps, maps.fields))
    people = group_people(heatmaps, fields, machine.limbs.numpy(), threshold)
    people = without_doubles(people, _MIRRORED)
    people[..., :2] *= machine.stride * given / scaled
    return people[:, _COCO17].astype(np.float32)
