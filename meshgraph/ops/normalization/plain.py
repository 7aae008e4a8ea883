"""Batch normalisation and PReLU by PyTorch's own ops."""

from torch import Tensor
from torch.nn import functional


def norm_prelu(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    slope: Tensor,
    eps: float,
    own_statistics: bool,
) -> Tensor:
    """Takes the fields of ``NormPReLUInputs``. Statistics of ``x`` itself are computed again."""
    normalized = functional.batch_norm(
        x.flatten(0, -2),
        running_mean=None if own_statistics else mean,
        running_var=None if own_statistics else variance,
        weight=weight,
        bias=bias,
        training=own_statistics,
        eps=eps,
    )
    return functional.prelu(normalized, slope).view(x.shape)
