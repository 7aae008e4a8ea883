"""Pretrained weights for backbones, from the Hugging Face hub or from a folder."""

import logging
import os
from pathlib import Path

import torch
from safetensors import SafetensorError

from meshgraph.models.backbone import Backbone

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
    if backbone.frozen and torch.cpu.get_capabilities().get("avx512_bf16"):
        backbone.net.bfloat16()
    return backbone
