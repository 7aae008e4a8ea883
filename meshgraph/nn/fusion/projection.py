"""Runs a linear layer through the faster matrix product."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from meshgraph.nn.fusion.bypass import may_bypass
from meshgraph.ops.linear import linear


def project(module: Any, x: Tensor) -> Tensor:
    """``module(x)``, for PyG's ``Linear`` or whatever a user has put in its place."""
    if may_bypass(module, Linear):
        return linear(x, module.weight, module.bias)
    return module(x)


def project_to_heads(module: Any, x: Tensor, head_shape: tuple[int, int]) -> Tensor:
    """:func:`project`, with the result's last dimension split into heads and their channels."""
    return torch.unflatten(project(module, x), -1, head_shape)  # the method is slower
