"""Saves and loads whole models: their weights, with what it takes to build them again."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from meshgraph.graphs import Skeleton
from meshgraph.io.checkpoint import read_checkpoint, write_checkpoint
from meshgraph.models import CropPoseNet, DeFormer, Lifter, PoseMachine
from meshgraph.models.deformer.template import Template
from meshgraph.nn import factorize, tucker_ranks
from meshgraph.trunks import Folder, load_trunk

ASSETS = Path(__file__).parents[1] / "assets"
MODELS: dict[str, Any] = {
    kind.__name__: kind for kind in (CropPoseNet, DeFormer, Lifter, PoseMachine)
}
TRAINER_PREFIX = "trainer/"
"""Tensors under this prefix are an optimiser's state, which only resuming needs."""
_TRUNK_PREFIX, _BODY_PREFIX = "backbone.net.", "template."


def describe(model: Any) -> dict[str, Any]:
    """The metadata of a model's checkpoint."""
    skeleton = {"names": model.skeleton.names, "parents": model.skeleton.parents}
    return {"model": type(model).__name__, "config": model.config, "skeleton": skeleton}


def _is_published(model: Any, key: str) -> bool:
    """Whether a tensor belongs to a frozen trunk, which is fetched and not stored."""
    return key.startswith(_TRUNK_PREFIX) and model.backbone.frozen


def save_model(path: str | os.PathLike[str], model: Any, half: bool = False) -> None:
    """Writes a checkpoint atomically.

    Args:
        half: Whether to store matrices and kernels in float16. They load as float32.
    """
    matrices = {key for key, x in model.named_parameters() if half and x.dim() > 1}
    tensors = {
        key: x.half() if key in matrices else x
        for key, x in model.state_dict().items()
        if not _is_published(model, key)
    }
    write_checkpoint(path, tensors, describe(model))


def load_model(
    path: str | os.PathLike[str],
    skeleton: str | Skeleton | None = None,
    kind: type | None = None,
    trunk: Folder = None,
) -> Any:
    """The model in a checkpoint, on the CPU and in evaluation mode.

    Args:
        skeleton: If given, the layout that the model must have been trained for.
        kind: If given, the class that it must have.
        trunk: For a model with a frozen trunk, the folder of :func:`~meshgraph.trunks.load_trunk`.
    """
    tensors, about = read_checkpoint(path)
    if kind is not None and about.get("model") != kind.__name__:
        raise ValueError(f"{path} holds a {about.get('model')}, but a {kind.__name__} is needed")
    try:
        stored, options = Skeleton(**about["skeleton"]), dict(about["config"])
        if body := {
            k.removeprefix(_BODY_PREFIX): v
            for k, v in tensors.items()
            if k.startswith(_BODY_PREFIX)
        }:
            options["body"] = (stored, Template(body))
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            model = MODELS[about["model"]](**options)
        weights: dict[str, Tensor] = {
            k: v
            for k, v in tensors.items()
            if not (k.startswith(TRAINER_PREFIX) or _is_published(model, k))
        }
        if ranks := tucker_ranks(weights):
            model = factorize(model, ranks, decompose=False)
        fetched = {k: v for k, v in model.state_dict().items() if _is_published(model, k)}
        model.load_state_dict(fetched | weights)
    except (KeyError, TypeError, RuntimeError, ValueError, IndexError, AttributeError) as error:
        raise ValueError(f"{path} does not hold the model that it describes: {error}") from error
    for wanted in (model.skeleton, Skeleton.named(skeleton or stored)):
        if wanted != stored:
            raise ValueError(
                f"{path} has the wrong skeleton: its joints are {', '.join(stored.names)}; "
                f"expected {', '.join(wanted.names)}"
            )
    if fetched:
        load_trunk(model.backbone, trunk)
    return model.eval()
