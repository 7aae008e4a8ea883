"""A convolution whose kernel is in Tucker-2 form."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.nn.fusion.convolutions import run_layers

type Pair = int | tuple[int, int]
_ROUNDS, _TOLERANCE = 20, 1e-4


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
        narrow, wide = (ranks, ranks) if isinstance(ranks, int) else ranks
        if not (0 < narrow <= in_channels and 0 < wide <= out_channels):
            raise ValueError(
                f"ranks must be from 1 to the channels ({in_channels}, {out_channels}), got {ranks}"
            )
        self.in_channels, self.out_channels, self.ranks = in_channels, out_channels, (narrow, wide)
        like: dict[str, Any] = {"device": device, "dtype": dtype}
        self.reduce = nn.Conv2d(in_channels, narrow, 1, bias=False, **like)
        self.core = nn.Conv2d(
            narrow, wide, kernel_size, stride, padding, dilation, 1, False, padding_mode, **like
        )
        self.restore = nn.Conv2d(wide, out_channels, 1, bias=bias, **like)

    @classmethod
    def from_conv(cls, conv: nn.Conv2d, ranks: Pair, decompose: bool = True) -> "TuckerConv2d":
        """The layer of these ranks that is nearest to ``conv``. Full ranks reproduce it.

        Args:
            decompose: If false the factors are zero, ready for a state dict.
        """
        if conv.groups != 1:
            raise ValueError(f"a grouped convolution has no Tucker form, got groups={conv.groups}")
        layer = cls(
            conv.in_channels, conv.out_channels, conv.kernel_size, ranks, conv.stride, conv.padding,
            conv.dilation, False, conv.padding_mode, "meta", conv.weight.dtype,
        ).to_empty(device=conv.weight.device)  # fmt: skip
        factors = _decompose(conv.weight, layer.ranks) if decompose else (torch.zeros(()),) * 3
        for weight, factor in zip(layer.parameters(), factors, strict=True):
            weight.detach().copy_(factor)
        layer.requires_grad_(conv.weight.requires_grad)
        if conv.bias is not None:
            layer.restore.bias = nn.Parameter(conv.bias.detach().clone(), conv.bias.requires_grad)
        return layer.train(conv.training)

    @property
    def weight(self) -> Tensor:
        """The whole kernel ``[out_channels, in_channels, kh, kw]`` that the factors stand for."""
        first, last = self.reduce.weight.flatten(1), self.restore.weight.flatten(1)
        return torch.einsum("os,sryx,ri->oiyx", last, self.core.weight, first)

    @property
    def bias(self) -> Tensor | None:
        return self.restore.bias

    def reset_parameters(self) -> None:
        for factor in (self.reduce, self.core, self.restore):
            factor.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return run_layers(x, (self.reduce, self.core, self.restore))


def _decompose(kernel: Tensor, ranks: tuple[int, int]) -> tuple[Tensor, ...]:
    """By higher-order orthogonal iteration, in float64."""
    import tensorly
    from tensorly.decomposition import partial_tucker

    exact = kernel.detach().cpu().double()
    with tensorly.backend_context("pytorch", local_threadsafe=True):
        rounds = _ROUNDS if exact.any() else 0  # its stopping rule divides by the kernel's norm
        (core, (last, first)), _ = partial_tucker(
            exact, ranks[::-1], [0, 1], rounds, tol=_TOLERANCE
        )
    return first.T[..., None, None], core, last[..., None, None]


def tucker_ranks(state_dict: Mapping[str, Tensor]) -> dict[str, tuple[int, int]]:
    """The ranks of each :class:`TuckerConv2d` in a state dict, by the layer's name."""
    cores = {k.removesuffix("core.weight"): x for k, x in state_dict.items() if x.dim() == 4}
    return {
        prefix.removesuffix("."): (x.shape[1], x.shape[0])
        for prefix, x in cores.items()
        if f"{prefix}reduce.weight" in state_dict and f"{prefix}restore.weight" in state_dict
    }
