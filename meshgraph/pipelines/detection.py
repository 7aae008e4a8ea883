"""From a picture to everyone's 2D keypoints."""

import functools
import os
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from PIL import Image

from meshgraph.io.images import read_image
from meshgraph.models import PoseMachine
from meshgraph.nn.fusion.acceleration import fuse_inference_in_place
from meshgraph.pipelines.pose_machine_detector import THRESHOLD, PoseMachineDetector
from meshgraph.trunks import Folder
from meshgraph.weights import ASSETS, load_model

PRESETS = ("accurate", "fast")


@runtime_checkable
class Detector(Protocol):
    """Finds the people in a picture. It is all that the pipelines and commands know of a model."""

    size: int
    """It sees a picture at about the area of a square with this side. The commands may shrink a
    video's frames for it, to a long side of no less than twice this."""

    def __call__(self, picture: Image.Image) -> np.ndarray:
        """From an upright RGB picture to keypoints ``[people, 17, 3]``, as :func:`detect` gives."""


type MachineSource = PoseMachine | str | os.PathLike[str]
"""A pose machine, a preset's name or a checkpoint."""

type DetectorSource = Detector | MachineSource


def detect(
    image: Any,
    model: DetectorSource = "accurate",
    size: int | None = None,
    stages: int | None = None,
    threshold: float = THRESHOLD,
    trunk: Folder = None,
) -> np.ndarray:
    """Finds everyone in a picture.

    Args:
        image: A file, a Pillow image, or an RGB array ``[height, width, 3]``. EXIF rotation is
            applied, so the result refers to the picture as a viewer shows it.
        model: ``"accurate"``, ``"fast"``, a pose machine or its checkpoint, or any
            :class:`~meshgraph.pipelines.detection.Detector`. An object is used as it is, so pass a
            pose machine through :func:`~meshgraph.nn.accelerate` first. ``size``, ``stages`` and
            ``threshold`` are for pose machines only.
        size: The picture is scaled to the area of a square with this side; by default 384. Raise
            it if people are under a quarter of the picture's height.
        stages: How many of the model's stages to run.
        threshold: A person is kept if the mean of their six highest confidences reaches this.
        trunk: A folder with the frozen trunk's ``model.safetensors``, to use without a download.

    Returns:
        ``[people, 17, 3]`` in the layout ``coco17``: x and y in pixels, and confidence from 0 to 1.
        A joint that was not found is all zeros. The most confident person is first.

    Example:
        >>> detect(np.zeros((240, 320, 3), np.uint8), "fast").shape
        (0, 17, 3)
    """
    find_people = detector(model, size, stages, threshold, trunk)
    return find_people(read_image(image))


def detector(
    model: DetectorSource = "accurate",
    size: int | None = None,
    stages: int | None = None,
    threshold: float = THRESHOLD,
    trunk: Folder = None,
) -> Detector:
    """The detector that these arguments of :func:`detect` stand for, loaded and checked."""
    if isinstance(model, PoseMachine | str | os.PathLike):
        return PoseMachineDetector(load_detector(model, trunk), size, stages, threshold)

    if not isinstance(model, Detector):
        raise TypeError(
            "the model must be a preset, a checkpoint, a pose machine or a Detector, which can be "
            f"called with a picture and has a size; got {type(model).__name__}"
        )
    if size is not None or stages is not None or threshold != THRESHOLD:
        raise ValueError(
            "size, stages and threshold are settings of a pose machine; "
            f"{type(model).__name__} is used as it is"
        )
    return model


def load_detector(source: MachineSource = "accurate", trunk: Folder = None) -> PoseMachine:
    """The pose machine of a preset or a checkpoint, accelerated. A given one is left as it is."""
    if isinstance(source, PoseMachine):
        return source
    if source in PRESETS:
        return _load_preset(str(source), None if trunk is None else Path(trunk))
    if not Path(source).exists():
        raise ValueError(f"the model must be {' or '.join(PRESETS)} or a checkpoint, got {source}")
    return _load_checkpoint(source, trunk)


@functools.cache
def _load_preset(name: str, trunk: Folder) -> PoseMachine:
    machine = _load_checkpoint(ASSETS / f"pose_{name}.safetensors", trunk)
    return machine.requires_grad_(False)


def _load_checkpoint(path: str | os.PathLike[str], trunk: Folder) -> PoseMachine:
    return fuse_inference_in_place(load_model(path, kind=PoseMachine, trunk=trunk))
