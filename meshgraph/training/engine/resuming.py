"""Stores Lightning's training state in a meshgraph checkpoint, so that resuming loads no pickle."""

from pathlib import Path
from typing import Any, override

from lightning.pytorch.plugins.io import CheckpointIO
from torch import Tensor

from meshgraph.io.checkpoint import read_checkpoint, write_checkpoint
from meshgraph.weights import TRAINER_PREFIX

_MODEL = "model."


def _to_json(item: Any, tensors: dict[str, Tensor]) -> Any:
    """Containers are tagged, since JSON would lose tuples and integer keys."""
    if isinstance(item, Tensor):
        tensors[name := f"{TRAINER_PREFIX}{len(tensors)}"] = item
        return {"tensor": name}
    if isinstance(item, dict):
        return {"dict": [[key, _to_json(value, tensors)] for key, value in item.items()]}
    if isinstance(item, list | tuple):
        return {
            "list" if isinstance(item, list) else "tuple": [
                _to_json(value, tensors) for value in item
            ]
        }
    return item


def _from_json(item: Any, tensors: dict[str, Tensor]) -> Any:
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
    """The file also loads as a model.

    Args:
        about: The model's description and the run's settings.
    """

    def __init__(self, about: dict[str, Any]) -> None:
        self.about = about

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        state = dict(checkpoint)
        tensors = {
            name.removeprefix(_MODEL): tensor for name, tensor in state.pop("state_dict").items()
        }
        write_checkpoint(path, tensors, self.about | {"trainer": _to_json(state, tensors)})

    @override
    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        tensors, about = read_checkpoint(path)
        weights = {
            _MODEL + name: t for name, t in tensors.items() if not name.startswith(TRAINER_PREFIX)
        }
        return _from_json(about["trainer"], tensors) | {"state_dict": weights}

    @override
    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
