"""From 2D keypoints in any layout to 3D joints."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshgraph.graphs import Skeleton
from meshgraph.models import Lifter
from meshgraph.weights import ASSETS, load_model
from meshgraph.weights.published import load_semgcn

LIFTER_FILE = ASSETS / "lifter.safetensors"
FEWEST_LIMB_JOINTS = 4
_CHUNK = 4096


@functools.cache
def _default_lifter() -> Lifter:
    return load_model(LIFTER_FILE).requires_grad_(False)


def load_lifter(source: Lifter | str | os.PathLike[str] | None = None) -> Lifter:
    """The bundled lifter, or that of a checkpoint: meshgraph's, or SemGCN's ``.pth.tar``."""
    if source is None or isinstance(source, Lifter):
        return _default_lifter() if source is None else source
    return (
        load_semgcn(source)
        if Path(source).suffix.lower() in (".tar", ".pth")
        else load_model(source, kind=Lifter)
    )


@torch.no_grad()
def lift(
    keypoints: Any,
    skeleton: str | Skeleton = "coco17",
    model: Lifter | str | os.PathLike[str] | None = None,
) -> Any:
    """Estimates 3D joints from 2D keypoints, each pose by itself.

    Moving or scaling the image changes nothing. The camera is taken to look at the person, who is
    taken to be of average size.

    Args:
        keypoints: ``[..., J, 2]`` in pixels with y down, or ``[..., J, 3]`` with confidence. A
            confidence of 0 or a NaN marks a missing joint.
        skeleton: Their layout.
        model: A lifter or its checkpoint, in place of the bundled one.

    Returns:
        ``[..., 17, 3]`` in the layout ``h36m17`` (or the model's own): metres, x right, y down, z
        away, with the pelvis at 0. A pose with fewer than four of the twelve limb joints gives NaN.
        It is a tensor if ``keypoints`` is one, and otherwise a NumPy array.

    Example:
        >>> lift(np.random.default_rng(0).uniform(0, 500, (5, 25, 2)), "body25").shape
        (5, 17, 3)
    """
    lifter, layout = load_lifter(model), Skeleton.named(skeleton)
    points = (
        keypoints.cpu()
        if isinstance(keypoints, Tensor)
        else torch.from_numpy(np.array(keypoints, float))
    )
    if points.dim() < 2 or points.shape[-2] != len(layout) or points.shape[-1] not in (2, 3):
        raise ValueError(
            f"keypoints in the layout {skeleton if isinstance(skeleton, str) else 'given'} must "
            "have shape "
            f"[..., {len(layout)}, 2 or 3], got {list(points.shape)}; set skeleton= to their layout"
        )
    if lifter.encoding == "frame":
        raise ValueError(
            "this model reads coordinates in an image's frame, not pixels; call it directly"
        )
    if lifter.training:
        raise ValueError("the model is in training mode; call model.eval() first")
    device, results = next(lifter.parameters()).device, []
    for chunk in points.reshape(-1, *points.shape[-2:]).split(_CHUNK):
        chunk = torch.nn.functional.pad(chunk.double(), (0, 3 - chunk.shape[-1]), value=1)
        chunk = layout.convert(chunk, lifter.inputs, confidence=True)
        seen = chunk[..., 2] > 0
        usable = (
            seen[:, lifter.limbs].sum(1) >= FEWEST_LIMB_JOINTS
            if lifter.encoding == "robust"
            else seen.all(1)
        )
        joints = (
            lifter(chunk.to(device)).cpu()
            if len(chunk)
            else torch.zeros(0, len(lifter.skeleton), 3)
        )
        results.append(joints.masked_fill_(~usable.view(-1, 1, 1), torch.nan))
    joints = torch.cat(results).view(*points.shape[:-2], len(lifter.skeleton), 3)
    return joints.to(keypoints.device) if isinstance(keypoints, Tensor) else joints.numpy()
