"""A convolution whose kernel is in Tucker-2 form."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.nn.fusion.convolutions import run_layers

type Pair = int | tuple[int, int]

_MAX_ITERATIONS = 20
_TOLERANCE = 1e-4


class TuckerConv2d(nn.Module):
    r"""Equation 6 of Schirmer et al.: a 1x1, a small core and a 1x1 convolution.

    .. math::
        W_{o,i,y,x} = \sum_{s=1}^{R_\text{out}} \sum_{r=1}^{R_\text{in}} U_{o,s} C_{s,r,y,x} V_{r,i}

    Stride, padding and dilation belong to the core, and the bias to the last factor. Without
    gradients, a padded 3x3 layer on a contiguous float32 input runs as one CPU kernel.

    Args:
        ranks: The core's input and output channels, or one number for both. The other arguments
            are those of :class:`torch.nn.Conv2d`.

    Shapes:
        ``[B, in_channels, H, W] -> [B, out_channels, H', W']``, as for ``Conv2d``.

    Example:
        >>> conv = nn.Conv2d(64, 64, 3, padding=1)
        >>> TuckerConv2d.from_conv(conv, 16)(torch.randn(2, 64, 9, 9)).shape
        torch.Size([2, 64, 9, 9])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        ranks: Pair,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        bias: bool = True,
        padding_mode: Any = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        in_rank, out_rank = (ranks, ranks) if isinstance(ranks, int) else ranks
        if not (0 < in_rank <= in_channels and 0 < out_rank <= out_channels):
            raise ValueError(
                f"ranks must be from 1 to the channels ({in_channels}, {out_channels}), got {ranks}"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.ranks = (in_rank, out_rank)

        self.reduce = nn.Conv2d(in_channels, in_rank, 1, bias=False, device=device, dtype=dtype)
        self.core = nn.Conv2d(
            in_rank,
            out_rank,
            kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            bias=False,
            padding_mode=padding_mode,
            device=device,
            dtype=dtype,
        )
        self.restore = nn.Conv2d(out_rank, out_channels, 1, bias=bias, device=device, dtype=dtype)

    @classmethod
    def from_conv(cls, conv: nn.Conv2d, ranks: Pair, decompose: bool = True) -> "TuckerConv2d":
        """The layer of these ranks that is nearest to ``conv``. Full ranks reproduce it.

        Args:
            decompose: If false the factors are zero, ready for a state dict.
        """
        if conv.groups != 1:
            raise ValueError(f"a grouped convolution has no Tucker form, got groups={conv.groups}")
        layer = cls(
            conv.in_channels,
            conv.out_channels,
            conv.kernel_size,
            ranks,
            stride=conv.stride,
            padding=conv.padding,
            dilation=conv.dilation,
            bias=False,
            padding_mode=conv.padding_mode,
            device="meta",  # so that no random numbers are drawn
            dtype=conv.weight.dtype,
        )
        layer.to_empty(device=conv.weight.device)

        if decompose:
            weights = _decompose(conv.weight, layer.ranks)
            for factor, weight in zip(layer.factors, weights, strict=True):
                factor.weight.detach().copy_(weight)
        else:
            for factor in layer.factors:
                nn.init.zeros_(factor.weight)

        layer.requires_grad_(conv.weight.requires_grad)
        if conv.bias is not None:
            layer.restore.bias = nn.Parameter(conv.bias.detach().clone(), conv.bias.requires_grad)
        return layer.train(conv.training)

    @property
    def factors(self) -> tuple[nn.Conv2d, nn.Conv2d, nn.Conv2d]:
        """The three convolutions, in the order in which they run."""
        return self.reduce, self.core, self.restore

    @property
    def weight(self) -> Tensor:
        """The whole kernel ``[out_channels, in_channels, kh, kw]`` that the factors stand for."""
        reduce = self.reduce.weight.flatten(1)
        restore = self.restore.weight.flatten(1)
        return torch.einsum("os,sryx,ri->oiyx", restore, self.core.weight, reduce)

    @property
    def bias(self) -> Tensor | None:
        return self.restore.bias

    def reset_parameters(self) -> None:
        for factor in self.factors:
            factor.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return run_layers(x, self.factors)


def _decompose(kernel: Tensor, ranks: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """The weights of the three factors, by higher-order orthogonal iteration in float64."""
    import tensorly
    from tensorly.decomposition import partial_tucker

    in_rank, out_rank = ranks
    kernel = kernel.detach().cpu().double()
    iterations = _MAX_ITERATIONS if kernel.any() else 0  # the stopping rule divides by its norm
    with tensorly.backend_context("pytorch", local_threadsafe=True):
        decomposition, _ = partial_tucker(
            kernel, rank=(out_rank, in_rank), modes=[0, 1], n_iter_max=iterations, tol=_TOLERANCE
        )
    core, (restore, reduce) = decomposition
    return reduce.T[..., None, None], core, restore[..., None, None]


def tucker_ranks(state_dict: Mapping[str, Tensor]) -> dict[str, tuple[int, int]]:
    """The ranks of each :class:`TuckerConv2d` in a state dict, by the layer's name."""
    ranks = {}
    for key, weight in state_dict.items():
        if not key.endswith("core.weight") or weight.dim() != 4:
            continue
        prefix = key.removesuffix("core.weight")
        if f"{prefix}reduce.weight" in state_dict and f"{prefix}restore.weight" in state_dict:
            out_rank, in_rank = weight.shape[:2]
            ranks[prefix.removesuffix(".")] = (in_rank, out_rank)
    return ranks
