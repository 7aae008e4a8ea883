"""Pretrained weights for backbones, from the Hugging Face hub or from a folder."""

import logging
import os
import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from meshgraph.models.backbones.timm_backbone import Backbone

Folder = str | os.PathLike[str] | None

_FILE = "model.safetensors"
_MIN_FRACTION_FOUND = 0.9  # of a backbone's weights, which a pose network's checkpoint must hold
_READ_ERRORS = (pickle.UnpicklingError, RuntimeError, SafetensorError, AttributeError, EOFError)


def _weights_file(name: str, folder: Folder) -> Path:
    """The weights of the timm model ``name``: in ``folder`` if given, or else from the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = f"timm/{name}"
    advice = (
        f"Fetch https://huggingface.co/{repository}/resolve/main/{_FILE} into a folder, and name "
        "that folder with --trunk, or trunk= in Python"
    )
    if folder is not None:
        path = Path(folder) / _FILE
        if not path.is_file():
            raise FileNotFoundError(f"there is no {path}. {advice}")
        return path

    cached = try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)  # without asking the hub on every start
    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # the hub's client raises its HTTP library's own kinds too
        raise OSError(f"cannot download {repository} ({type(error).__name__}). {advice}") from error


def has_native_bfloat16() -> bool:
    """Whether the CPU has instructions that multiply bfloat16."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def load_trunk(backbone: Backbone, folder: Folder = None) -> Backbone:
    """Gives ``backbone`` the weights that timm publishes for it, in place.

    A frozen one is put into bfloat16 if the CPU multiplies that natively, which halves its time.

    Args:
        folder: Where ``model.safetensors`` lies. By default it is downloaded on first use.
    """
    path = _weights_file(backbone.name, folder)

    log = logging.getLogger("timm.models._builder")
    level = log.level
    log.setLevel(logging.ERROR)  # it would list the classifier's weights, which are not needed
    try:
        with torch.random.fork_rng(devices=[]):  # initialising must not advance the caller's RNG
            net = backbone.create(pretrained=True, pretrained_cfg_overlay={"file": str(path)})
    except (RuntimeError, KeyError, SafetensorError) as error:
        raise ValueError(f"{path} does not hold the weights of {backbone.name}") from error
    finally:
        log.setLevel(level)

    backbone.net.load_state_dict(net.state_dict())
    if backbone.frozen and not backbone.keeps_precision and has_native_bfloat16():
        backbone.net.bfloat16()
    return backbone


def _read_state_dict(path: str | os.PathLike[str]) -> dict[str, Any]:
    """From a safetensors file, or through PyTorch's restricted unpickler."""
    try:
        if Path(path).suffix.lower() == ".safetensors":
            content: Any = load_file(path)
        else:
            content = torch.load(path, "cpu", weights_only=True)
        return dict(content.get("state_dict", content))
    except _READ_ERRORS as error:
        raise ValueError(
            f"cannot read {path}: it is damaged, or holds more than tensors"
        ) from error


def _with_dotted_keys(state: dict[str, Any]) -> dict[str, Any]:
    """timm writes ``layers_0`` in a feature extractor where the whole model has ``layers.0``."""
    return {key.replace("_", "."): value for key, value in state.items()}


def _matches(wanted: dict[str, Tensor], stored: dict[str, Any], prefix: str) -> dict[str, Tensor]:
    """For each key of ``wanted``, the tensor stored under ``prefix``, if its shape is right."""
    matches = {}
    for key, tensor in wanted.items():
        candidate = stored.get(prefix + key)
        if isinstance(candidate, Tensor) and candidate.shape == tensor.shape:
            matches[key] = candidate
    return matches


def _best_matches(wanted: dict[str, Tensor], stored: dict[str, Any]) -> dict[str, Tensor]:
    """Tries each prefix under which the backbone's first kernel is stored, and takes the best."""
    first_kernel = next(key for key, tensor in wanted.items() if tensor.dim() > 1)
    prefixes = [key.removesuffix(first_kernel) for key in stored if key.endswith(first_kernel)]
    return max((_matches(wanted, stored, prefix) for prefix in prefixes), key=len, default={})


def _numel(state: dict[str, Tensor]) -> int:
    return sum(tensor.numel() for tensor in state.values())


def load_pose_weights(backbone: Backbone, path: str | os.PathLike[str]) -> None:
    """Gives ``backbone`` its weights from the checkpoint of a 2D pose network, in place.

    The file is meshgraph's, another ``.safetensors``, or a ``.pth`` that holds only tensors. Names
    are matched after any prefix such as ``module.`` or ``backbone.``. A tenth of the weights may be
    absent, since pose networks drop the layers that their head does not use.
    """
    if backbone.frozen:
        raise ValueError("a frozen backbone is not saved, so it must be timm's; set frozen=false")

    stored = _with_dotted_keys(_read_state_dict(path))
    wanted = _with_dotted_keys(backbone.net.state_dict())
    found = _best_matches(wanted, stored)
    fraction = _numel(found) / _numel(wanted)
    if fraction < _MIN_FRACTION_FOUND:
        raise ValueError(f"{path} holds only {fraction:.0%} of the weights of {backbone.name}")

    for key, tensor in found.items():
        wanted[key].copy_(tensor)  # a state dict shares its tensors' memory with the module
