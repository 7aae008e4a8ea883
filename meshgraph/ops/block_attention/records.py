"""What the block kernels take and fill. The one batch dimension ``B`` may be absent."""

from typing import NamedTuple

from torch import Tensor


class BlockInputs(NamedTuple):
    """A checked call of dot-product attention. The shapes are those of ``attention.records``."""

    query: Tensor
    key: Tensor
    value: Tensor
    edge_index: Tensor
    bias: Tensor | None
    keep: Tensor | None
    scale: float
    keep_scale: float


class BlockResults(NamedTuple):
    """What the forward kernel fills."""

    out: Tensor
    """``[B, targets, H, C]``."""
    statistics: Tensor
    """``[2, B, targets, H]``: each softmax's highest score, and one over its denominator."""


class BlockBackwardInputs(NamedTuple):
    """The inputs, the results and a gradient, since a custom op takes a flat record."""

    query: Tensor
    key: Tensor
    value: Tensor
    edge_index: Tensor
    bias: Tensor | None
    keep: Tensor | None
    scale: float
    keep_scale: float

    out: Tensor
    statistics: Tensor

    grad_out: Tensor | None = None
    """Absent only until the backward pass begins."""


class BlockGradients(NamedTuple):
    """What the backward kernels fill."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor
    """Empty if there is no bias."""
