"""Saves and loads whole models: their weights, with what it takes to build them again."""

import os
from typing import Any

import torch
from torch import Tensor

from meshgraph.graphs import Skeleton
from meshgraph.io.checkpoint import read_checkpoint, write_checkpoint
from meshgraph.models import Lifter

MODELS = {"Lifter": Lifter}
TRAINER_PREFIX = "trainer/"
"""Tensors under this prefix are an optimiser's state, which only resuming needs."""


def describe(model: Lifter) -> dict[str, Any]:
    """The metadata of a model's checkpoint."""
    skeleton = {"names": model.skeleton.names, "parents": model.skeleton.parents}
    return {"model": type(model).__name__, "config": model.config, "skeleton": skeleton}


def save_model(path: str | os.PathLike[str], model: Lifter) -> None:
    """Writes a checkpoint atomically."""
    write_checkpoint(path, model.state_dict(), describe(model))


def load_model(path: str | os.PathLike[str], skeleton: str | Skeleton | None = None) -> Lifter:
    """The model in a checkpoint, on the CPU and in evaluation mode.

    Args:
        skeleton: If given, the layout that the model must have been trained for.
    """
    tensors, about = read_checkpoint(path)
    weights: dict[str, Tensor] = {
        k: v for k, v in tensors.items() if not k.startswith(TRAINER_PREFIX)
    }
    try:
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            model = MODELS[about["model"]](**about["config"])
        stored = Skeleton(**about["skeleton"])
        model.load_state_dict(weights)
    except (KeyError, TypeError, RuntimeError, ValueError) as error:
        raise ValueError(f"{path} does not hold the model that it describes: {error}") from error
    for wanted in (model.skeleton, Skeleton.named(skeleton or stored)):
        if wanted != stored:
            raise ValueError(
                f"{path} has the wrong skeleton: its joints are {', '.join(stored.names)}; "
                f"expected {', '.join(wanted.names)}"
            )
    return model.eval()
