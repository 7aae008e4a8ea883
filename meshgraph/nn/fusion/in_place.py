"""Accelerates a network that has just been loaded, without the copy that ``accelerate`` makes."""

from torch import nn

from meshgraph.nn.fusion.acceleration import FusesInference


def fuse_inference_in_place[Model: nn.Module](model: Model) -> Model:
    """Switches each part of ``model`` that has inference kernels to them, and returns ``model``.

    For meshgraph's own networks this gives what :func:`~meshgraph.nn.accelerate` gives, and never
    holds a large trunk in memory twice. It is for a model that nobody else holds yet.
    """
    for module in model.modules():
        if isinstance(module, FusesInference):
            module.fuse_inference()
    return model
