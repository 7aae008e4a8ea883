"""A checkpoint is one safetensors file, whose metadata holds a format version and a description."""

import json
import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from meshgraph.io.atomic import atomic_path
from meshgraph.io.files import naming_errors

FORMAT_VERSION = 1


def write_checkpoint(
    path: str | os.PathLike[str], tensors: dict[str, Tensor], about: dict[str, Any]
) -> None:
    """Writes atomically. ``about`` is the description, whose values are stored as JSON."""
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    description = {key: json.dumps(value) for key, value in about.items()}
    metadata = {"format_version": str(FORMAT_VERSION)} | description
    with atomic_path(path) as scratch:
        scratch.write_bytes(save(copies, metadata))


def read_checkpoint(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the description.

    Raises:
        ValueError: If the file is damaged, of another kind, or from a newer meshgraph.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no checkpoint file {path}")

    try:
        with naming_errors(path), safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_version(metadata.get("format_version", ""))
            about = {key: json.loads(value) for key, value in metadata.items()}
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise ValueError(
            f"cannot read {path}: it is truncated, or not a safetensors file ({error})"
        ) from error
    return tensors, about


def _check_version(version: str) -> None:
    if not version.isdigit():
        raise ValueError("it is a safetensors file, but not a meshgraph checkpoint")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"it has format {version}, and this meshgraph reads up to {FORMAT_VERSION}; "
            "upgrade meshgraph"
        )
