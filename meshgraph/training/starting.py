"""Models that a training run starts from, for the configs to name."""

import os
from pathlib import Path
from typing import Any

from torch import nn

from meshgraph.models import Backbone, PoseMachine
from meshgraph.nn import factorize
from meshgraph.trunks import Folder, load_pose_weights, load_trunk
from meshgraph.weights import ASSETS, load_model


def pretrained(net: Any, trunk: Folder = None, pose_weights: str | None = None) -> Any:
    """``net``, with weights in its backbone: timm's, or those in ``pose_weights``."""
    if pose_weights is not None:
        load_pose_weights(net.backbone, pose_weights)
    elif isinstance(net.backbone, Backbone):
        load_trunk(net.backbone, trunk)
    return net


def resumed(checkpoint: str | os.PathLike[str], trunk: Folder = None) -> Any:
    """A trained model, to fine-tune."""
    bundled = not Path(checkpoint).exists() and (ASSETS / checkpoint).exists()
    return load_model(ASSETS / checkpoint if bundled else checkpoint, trunk=trunk).train()


def factorized(checkpoint: str | os.PathLike[str], rank: str | float, trunk: Folder = None) -> Any:
    """A trained pose machine, with its 3x3 convolutions after the trunk in Tucker form."""
    model = load_model(checkpoint, kind=PoseMachine, trunk=trunk).train()
    ranks = {
        name: rank
        for name, layer in model.named_modules()
        if type(layer) is nn.Conv2d
        and layer.kernel_size != (1, 1)
        and not name.startswith("backbone")
    }
    return factorize(model, ranks)
