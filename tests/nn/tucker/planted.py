"""Convolutions whose ranks are known."""

import torch
from torch import nn


def planted_conv(channels, ranks, noise=0.01):
    """A 3x3 convolution of these input and output ranks, plus that share of noise."""
    in_rank, out_rank = ranks
    conv = nn.Conv2d(channels, channels, 3, padding=1)
    restore = torch.randn(channels, out_rank)
    core = torch.randn(out_rank, in_rank, 3, 3)
    reduce = torch.randn(in_rank, channels)
    kernel = torch.einsum("os,sryx,ri->oiyx", restore, core, reduce)
    conv.weight.data = 0.05 * (kernel / kernel.std() + noise * torch.randn_like(kernel))
    return conv
