"""From 2D keypoints in any layout to 3D joints."""

import functools
import os
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.models import Lifter
from meshgraph.nn.fusion.acceleration import fuse_inference_in_place
from meshgraph.pipelines.lifter_protocol import PoseLifter
from meshgraph.weights import ASSETS, load_model
from meshgraph.weights.published import load_semgcn

type Checkpoint = str | os.PathLike[str]

LIFTER_FILE = ASSETS / "lifter.safetensors"
FEWEST_LIMB_JOINTS = 4
_POSES_PER_CHUNK = 4096


def _read_lifter(path: Checkpoint) -> Lifter:
    if Path(path).suffix.lower() in (".tar", ".pth"):  # SemGCN's published checkpoints
        return load_semgcn(path)
    return fuse_inference_in_place(load_model(path, kind=Lifter))


@functools.cache
def _bundled_lifter() -> Lifter:
    return _read_lifter(LIFTER_FILE).requires_grad_(False)


@overload
def load_lifter(source: Checkpoint | None = None) -> Lifter: ...
@overload
def load_lifter[Model: PoseLifter](source: Model) -> Model: ...


def load_lifter(source: PoseLifter | Checkpoint | None = None) -> PoseLifter:
    """The bundled lifter, or that of a checkpoint: meshgraph's, or SemGCN's ``.pth.tar``.

    What is loaded comes accelerated. A model is returned as it is.
    """
    if source is None:
        return _bundled_lifter()
    if isinstance(source, str | os.PathLike):
        return _read_lifter(source)
    if isinstance(source, Lifter | PoseLifter):  # checking a protocol is slow, so it comes second
        return source
    raise TypeError(
        f"expected a checkpoint or a lifter, got {type(source).__name__}; "
        "a lifter has the attributes of meshgraph.pipelines.lifter_protocol.PoseLifter"
    )


def _keypoints_on_cpu(keypoints: Any, skeleton: str | Skeleton) -> Tensor:
    """``keypoints`` as a tensor, whose shape has been checked against the layout."""
    num_joints = len(Skeleton.named(skeleton))
    if isinstance(keypoints, Tensor):
        points = keypoints.cpu()
    else:
        points = torch.from_numpy(np.array(keypoints, float))

    if points.shape[-2:] not in ((num_joints, 2), (num_joints, 3)):
        name = skeleton if isinstance(skeleton, str) else "given"
        raise ValueError(
            f"keypoints in the layout {name} must have shape [..., {num_joints}, 2 or 3], "
            f"got {list(points.shape)}; set skeleton= to their layout"
        )
    return points


def _check_lifter(lifter: PoseLifter) -> None:
    if lifter.encoding == "frame":
        raise ValueError(
            "this model reads coordinates in an image's frame, not pixels; call it directly"
        )
    if lifter.training:
        raise ValueError("the model is in training mode; call model.eval() first")


@functools.cache
def _limb_indices(layout: Skeleton) -> Tensor:
    return torch.tensor([layout.index(name) for name in LIMB_JOINTS], device="cpu")


def _has_enough_joints(lifter: PoseLifter, keypoints: Tensor) -> Tensor:
    """``[B]``, for keypoints ``[B, J, 3]`` in the lifter's own layout."""
    confidence = keypoints[..., 2]
    visible = confidence > 0
    if lifter.encoding != "robust":
        return visible.all(1)
    return visible.index_select(1, _limb_indices(lifter.inputs)).sum(1) >= FEWEST_LIMB_JOINTS


def _lift_chunk(lifter: PoseLifter, keypoints: Tensor, layout: Skeleton) -> Tensor:
    """``[B, len(layout), 2 or 3] -> [B, J, 3]`` on the CPU, with NaN where too little is seen."""
    if not len(keypoints):
        return torch.zeros(0, len(lifter.skeleton), 3)

    keypoints = keypoints.double()
    if keypoints.shape[-1] == 2:
        keypoints = torch.nn.functional.pad(keypoints, (0, 1), value=1)  # full confidence
    keypoints = layout.convert(keypoints, lifter.inputs, confidence=True)
    usable = _has_enough_joints(lifter, keypoints)

    device = next(lifter.parameters(), keypoints).device  # a lifter may have no parameters
    joints_3d = lifter(keypoints.to(device)).cpu()
    return joints_3d.masked_fill(~usable.view(-1, 1, 1), torch.nan)


@torch.no_grad()
def lift(
    keypoints: Any,
    skeleton: str | Skeleton = "coco17",
    model: PoseLifter | str | os.PathLike[str] | None = None,
) -> Any:
    """Estimates 3D joints from 2D keypoints, each pose by itself.

    Moving or scaling the image changes nothing. The camera is taken to look at the person, who is
    taken to be of average size.

    Args:
        keypoints: ``[..., J, 2]`` in pixels with y down, or ``[..., J, 3]`` with confidence. A
            confidence of 0 or a NaN marks a missing joint.
        skeleton: Their layout.
        model: A lifter or its checkpoint, in place of the bundled one. A lifter is used as it is,
            so :func:`~meshgraph.nn.accelerate` it first for speed.

    Returns:
        ``[..., 17, 3]`` in the layout ``h36m17`` (or the model's own): metres, x right, y down, z
        away, with the pelvis at 0. A pose with fewer than four of the twelve limb joints gives NaN.
        It is a tensor if ``keypoints`` is one, and otherwise a NumPy array.

    Example:
        >>> lift(np.random.default_rng(0).uniform(0, 500, (5, 25, 2)), "body25").shape
        (5, 17, 3)
    """
    lifter = load_lifter(model)
    layout = Skeleton.named(skeleton)
    points = _keypoints_on_cpu(keypoints, skeleton)
    _check_lifter(lifter)

    poses = points.reshape(-1, *points.shape[-2:])
    chunks = [_lift_chunk(lifter, chunk, layout) for chunk in poses.split(_POSES_PER_CHUNK)]
    joints_3d = torch.cat(chunks).view(*points.shape[:-2], len(lifter.skeleton), 3)
    return joints_3d.to(keypoints.device) if isinstance(keypoints, Tensor) else joints_3d.numpy()
