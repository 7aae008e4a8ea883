"""A whole network of semantic graph convolutions, as data for one inference kernel."""

from typing import NamedTuple

from torch import Tensor

BUFFERS = 3


class Step(NamedTuple):
    """A convolution from one buffer of node features to another, and what follows it, in order.

    The input arrives in buffer 0, and the last step's target is the result. Tensors are contiguous
    float32 on the CPU.

    Attributes:
        weight: ``[in, 2 * out]``.
        logits: ``[E, out]``.
        mean: With the next four, a batch normalisation, unless ``None``.
        slope: That of a PReLU, unless ``None``.
        gated: A buffer that the sigmoid of the value so far multiplies, unless -1.
        skip: A buffer that is added, unless -1.
    """

    weight: Tensor
    logits: Tensor
    bias: Tensor | None
    mean: Tensor | None
    variance: Tensor | None
    norm_weight: Tensor | None
    norm_bias: Tensor | None
    eps: float
    slope: Tensor | None
    inputs: int
    source: int
    target: int
    gated: int
    skip: int
