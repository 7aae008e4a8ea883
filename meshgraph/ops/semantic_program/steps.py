"""A network of semantic graph convolutions, as data: steps between buffers of node features."""

from typing import NamedTuple

from torch import Tensor

NUM_BUFFERS = 3
INPUT_BUFFER = 0


class Conv(NamedTuple):
    """The tensors of a semantic graph convolution, and the sizes that it was built with."""

    weight: Tensor  # [in_channels, 2, out_channels]
    logits: Tensor  # [E, out_channels]
    bias: Tensor | None  # [out_channels]
    edge_index: Tensor  # [2, E], self-loops included
    in_channels: int
    out_channels: int
    num_nodes: int


class Norm(NamedTuple):
    """A batch normalisation in evaluation mode. Each tensor is ``[out_channels]``."""

    mean: Tensor
    variance: Tensor
    weight: Tensor
    bias: Tensor
    eps: float


class Step(NamedTuple):
    """A convolution from one buffer to another, and what follows it, in the order of the fields.

    The network's input arrives in ``INPUT_BUFFER``, and the last step gives its result.

    Attributes:
        source: The buffer that is read.
        target: The buffer that is written. It may be one that the step reads.
        slope: ``[1]``, of a PReLU.
        gated: A buffer that the sigmoid of the value so far multiplies.
        skip: A buffer that is added.
    """

    source: int
    target: int
    conv: Conv
    norm: Norm | None = None
    slope: Tensor | None = None
    gated: int | None = None
    skip: int | None = None
