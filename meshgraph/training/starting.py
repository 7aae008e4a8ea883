"""Models that a training run starts from. The files in ``configs/model/`` name these functions."""

import os
from pathlib import Path

from torch import nn

from meshgraph.models import Backbone, CropPoseNet, DeFormer, PoseMachine
from meshgraph.nn import factorize
from meshgraph.trunks import Folder, load_pose_weights, load_trunk
from meshgraph.weights import ASSETS, load_model


def pretrained[Model: CropPoseNet | DeFormer | PoseMachine](
    net: Model, trunk: Folder = None, pose_weights: str | None = None
) -> Model:
    """``net``, with pretrained weights in its backbone.

    Args:
        trunk: The folder with timm's weights. By default they are downloaded.
        pose_weights: The checkpoint of a 2D pose network, to use in place of timm's weights.
    """
    if pose_weights is not None:
        load_pose_weights(net.backbone, pose_weights)
    elif isinstance(net.backbone, Backbone):  # a PoseFrontEnd comes with its weights
        load_trunk(net.backbone, trunk)
    return net


def resumed(checkpoint: str | os.PathLike[str], trunk: Folder = None) -> nn.Module:
    """A trained model, to fine-tune. ``checkpoint`` may be the file name of bundled weights."""
    bundled = ASSETS / checkpoint
    if not Path(checkpoint).exists() and bundled.exists():
        checkpoint = bundled
    return load_model(checkpoint, trunk=trunk).train()


def factorized(
    checkpoint: str | os.PathLike[str], rank: str | float, trunk: Folder = None
) -> PoseMachine:
    """A trained pose machine, with its 3x3 convolutions after the trunk in Tucker form."""
    model = load_model(checkpoint, kind=PoseMachine, trunk=trunk).train()
    ranks = {}
    for name, layer in model.named_modules():
        is_spatial_conv = type(layer) is nn.Conv2d and layer.kernel_size != (1, 1)
        if is_spatial_conv and not name.startswith("backbone"):
            ranks[name] = rank
    return factorize(model, ranks)
