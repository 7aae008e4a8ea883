"""Stores Lightning's training state in a meshgraph checkpoint, so that resuming loads no pickle."""

from pathlib import Path
from typing import Any, override

from lightning.pytorch.plugins.io import CheckpointIO
from torch import Tensor

from meshgraph.io.checkpoint import read_checkpoint, write_checkpoint
from meshgraph.weights import TRAINER_PREFIX

_MODEL_PREFIX = "model."  # a TrainingModule's state dict puts this before the model's keys


def _to_json(item: Any, tensors: dict[str, Tensor]) -> Any:
    """``item`` in a form that JSON holds. Tensors go into ``tensors`` and are replaced by keys.

    Containers are tagged with their type, since JSON would lose tuples and integer keys.
    """
    match item:
        case Tensor():
            name = f"{TRAINER_PREFIX}{len(tensors)}"
            tensors[name] = item
            return {"tensor": name}
        case dict():
            return {"dict": [[key, _to_json(value, tensors)] for key, value in item.items()]}
        case list():
            return {"list": [_to_json(value, tensors) for value in item]}
        case tuple():
            return {"tuple": [_to_json(value, tensors) for value in item]}
    return item


def _from_json(item: Any, tensors: dict[str, Tensor]) -> Any:
    """The inverse of :func:`_to_json`."""
    match item:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": pairs}:
            return {key: _from_json(value, tensors) for key, value in pairs}
        case {"list": values}:
            return [_from_json(value, tensors) for value in values]
        case {"tuple": values}:
            return tuple(_from_json(value, tensors) for value in values)
    return item


class SafetensorsIO(CheckpointIO):
    """Lightning's plugin for saving and loading. ``load_model`` opens the files too.

    Args:
        metadata: The model's description and the run's settings, which go into every file.
    """

    def __init__(self, metadata: dict[str, Any]) -> None:
        self.metadata = metadata

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        trainer_state = dict(checkpoint)
        weights = trainer_state.pop("state_dict")
        tensors = {name.removeprefix(_MODEL_PREFIX): tensor for name, tensor in weights.items()}
        trainer_json = _to_json(trainer_state, tensors)
        write_checkpoint(path, tensors, self.metadata | {"trainer": trainer_json})

    @override
    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        tensors, metadata = read_checkpoint(path)
        weights = {
            _MODEL_PREFIX + name: tensor
            for name, tensor in tensors.items()
            if not name.startswith(TRAINER_PREFIX)
        }
        trainer_state = _from_json(metadata["trainer"], tensors)
        return trainer_state | {"state_dict": weights}

    @override
    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)
