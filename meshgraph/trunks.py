"""Pretrained weights for backbones, from the Hugging Face hub or from a folder."""

import logging
import os
import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from meshgraph.models.backbones.timm_backbone import Backbone

_FILE = "model.safetensors"
Folder = str | os.PathLike[str] | None


def _weights_file(name: str, folder: Folder) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = f"timm/{name}"
    advice = (
        f"Fetch https://huggingface.co/{repository}/resolve/main/{_FILE} into a folder, and name "
        "that folder with --trunk, or trunk= in Python"
    )
    if folder is not None:
        if not (path := Path(folder) / _FILE).is_file():
            raise FileNotFoundError(f"there is no {path}. {advice}")
        return path
    if isinstance(cached := try_to_load_from_cache(repository, _FILE), str):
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
    path, log = _weights_file(backbone.name, folder), logging.getLogger("timm.models._builder")
    level = log.level
    log.setLevel(logging.ERROR)  # it would list the classifier's weights, which are not needed
    try:
        with torch.random.fork_rng(devices=[]):
            net = backbone.create(pretrained=True, pretrained_cfg_overlay={"file": str(path)})
    except (RuntimeError, KeyError, SafetensorError) as error:
        raise ValueError(f"{path} does not hold the weights of {backbone.name}") from error
    finally:
        log.setLevel(level)
    backbone.net.load_state_dict(net.state_dict())
    if backbone.frozen and not backbone.keeps_precision and has_native_bfloat16():
        backbone.net.bfloat16()
    return backbone


def load_pose_weights(backbone: Backbone, path: str | os.PathLike[str]) -> None:
    """Gives ``backbone`` its weights from the checkpoint of a 2D pose network, in place.

    The file is meshgraph's, another ``.safetensors``, or a ``.pth`` that holds only tensors. Names
    are matched after any prefix such as ``module.`` or ``backbone.``. A tenth of the weights may be
    absent, since pose networks drop the layers that their head does not use.
    """
    if backbone.frozen:
        raise ValueError("a frozen backbone is not saved, so it must be timm's; set frozen=false")
    try:
        is_pickle = Path(path).suffix.lower() != ".safetensors"
        given = torch.load(path, "cpu", weights_only=True) if is_pickle else load_file(path)
        given = dict(given.get("state_dict", given))
    except (
        pickle.UnpicklingError,
        RuntimeError,
        SafetensorError,
        AttributeError,
        EOFError,
    ) as error:
        raise ValueError(
            f"cannot read {path}: it is damaged, or holds more than tensors"
        ) from error
    # timm writes layers_0 in a feature extractor where the whole model has layers.0.
    own = {key.replace("_", "."): x for key, x in backbone.net.state_dict().items()}
    given = {key.replace("_", "."): x for key, x in given.items()}
    first = next(key for key, x in own.items() if x.dim() > 1)
    options = [
        {
            k: given[prefix + k]
            for k, x in own.items()
            if getattr(given.get(prefix + k), "shape", None) == x.shape
        }
        for prefix in (key.removesuffix(first) for key in given if key.endswith(first))
    ]
    found = max(options, key=len, default={})
    share = sum(x.numel() for x in found.values()) / sum(x.numel() for x in own.values())
    if share < 0.9:
        raise ValueError(f"{path} holds only {share:.0%} of the weights of {backbone.name}")
    for key, x in found.items():
        own[key].copy_(x)
