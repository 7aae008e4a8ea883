"""Saves and loads whole models: their weights, with what it takes to build them again."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.graphs import Skeleton
from meshgraph.io.checkpoint import read_checkpoint, write_checkpoint
from meshgraph.models import CropPoseNet, DeFormer, Lifter, PoseMachine
from meshgraph.models.deformer.template import Template
from meshgraph.nn import factorize, tucker_ranks
from meshgraph.trunks import Folder, load_trunk

ASSETS = Path(__file__).parents[1] / "assets"
"""The folder of the bundled weights and body."""
MODELS: dict[str, type[nn.Module]] = {
    cls.__name__: cls for cls in (CropPoseNet, DeFormer, Lifter, PoseMachine)
}
"""What a checkpoint may hold. Each has ``skeleton``, and its arguments in ``config``."""
TRAINER_PREFIX = "trainer/"
"""Tensors under this prefix are an optimiser's state, which only resuming needs."""

_TRUNK_PREFIX = "backbone.net."
_TEMPLATE_PREFIX = "template."
# A damaged description can make a model's constructor fail in any of these ways.
_BUILD_ERRORS = (KeyError, TypeError, RuntimeError, ValueError, IndexError, AttributeError)


def describe(model: Any) -> dict[str, Any]:
    """The metadata of a model's checkpoint."""
    skeleton = {"names": model.skeleton.names, "parents": model.skeleton.parents}
    return {"model": type(model).__name__, "config": model.config, "skeleton": skeleton}


def _in_frozen_trunk(model: Any, key: str) -> bool:
    """Whether a tensor belongs to a frozen trunk, which is fetched on loading and not stored."""
    return key.startswith(_TRUNK_PREFIX) and model.backbone.frozen


def save_model(path: str | os.PathLike[str], model: nn.Module, half: bool = False) -> None:
    """Writes a checkpoint atomically.

    Args:
        half: Whether to store matrices and kernels in float16. They load as float32.
    """
    matrix_keys = {key for key, parameter in model.named_parameters() if parameter.dim() > 1}
    tensors = {}
    for key, tensor in model.state_dict().items():
        if not _in_frozen_trunk(model, key):
            tensors[key] = tensor.half() if half and key in matrix_keys else tensor
    write_checkpoint(path, tensors, describe(model))


def _build(metadata: dict[str, Any], tensors: dict[str, Tensor], skeleton: Skeleton) -> Any:
    """The model that ``metadata`` describes, with random weights."""
    options = dict(metadata["config"])
    template = {
        key.removeprefix(_TEMPLATE_PREFIX): tensor
        for key, tensor in tensors.items()
        if key.startswith(_TEMPLATE_PREFIX)
    }
    if template:  # a DeFormer's body is among its tensors, not in its config
        options["body"] = (skeleton, Template(template))
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        return MODELS[metadata["model"]](**options)


def _stored_weights(model: nn.Module, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """``tensors`` without the optimiser's state and frozen trunk, which a run's state includes."""
    return {
        key: tensor
        for key, tensor in tensors.items()
        if not (key.startswith(TRAINER_PREFIX) or _in_frozen_trunk(model, key))
    }


def _frozen_trunk(model: nn.Module) -> dict[str, Tensor]:
    """The part of the model's state dict that its checkpoint lacks. It is often empty."""
    state = model.state_dict()
    return {key: tensor for key, tensor in state.items() if _in_frozen_trunk(model, key)}


def _check_skeleton(path: str | os.PathLike[str], stored: Skeleton, expected: Skeleton) -> None:
    if stored != expected:
        raise ValueError(
            f"{path} has the wrong skeleton: its joints are {', '.join(stored.names)}; "
            f"expected {', '.join(expected.names)}"
        )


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
    tensors, metadata = read_checkpoint(path)
    stored_kind = metadata.get("model")
    if kind is not None and stored_kind != kind.__name__:
        raise ValueError(f"{path} holds a {stored_kind}, but a {kind.__name__} is needed")

    try:
        stored_skeleton = Skeleton(**metadata["skeleton"])
        model = _build(metadata, tensors, stored_skeleton)
        weights = _stored_weights(model, tensors)
        ranks = tucker_ranks(weights)
        if ranks:
            model = factorize(model, ranks, decompose=False)
        frozen_trunk = _frozen_trunk(model)
        model.load_state_dict(frozen_trunk | weights)
    except _BUILD_ERRORS as error:
        raise ValueError(f"{path} does not hold the model that it describes: {error}") from error

    _check_skeleton(path, stored_skeleton, model.skeleton)
    if skeleton:
        _check_skeleton(path, stored_skeleton, Skeleton.named(skeleton))
    if frozen_trunk:
        load_trunk(model.backbone, trunk)
    return model.eval()
