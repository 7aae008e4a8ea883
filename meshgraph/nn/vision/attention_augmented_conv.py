"""The attention-augmented convolution of Bello et al. (2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.nn.fusion.convolutions import run_layers


class AttentionAugmentedConv2d(nn.Module):
    r"""A convolution's channels, followed by those of self-attention over the whole image.

    .. math::
        \text{logit}_{ij} = q_i \cdot (k_j + r^W_{j_x - i_x} + r^H_{j_y - i_y}) / \sqrt{d}

    The relative positions :math:`r` are learned. Any image size will do, and memory does not grow
    with the square of the pixels, since no logit is stored.

    Args:
        kernel_size: Odd. The output has the input's height and width.
        key_channels: Over all heads; by default about a quarter of ``out_channels``.
        value_channels: The output channels that come from attention, with the same default.
        max_distance: Offsets beyond it share its embedding.
        downsample: Attention runs on means of this many pixels a side, and is interpolated back.

    Shapes:
        ``[B, in_channels, H, W] -> [B, out_channels, H, W]``.

    Example:
        >>> AttentionAugmentedConv2d(16, 64)(torch.randn(2, 16, 9, 14)).shape
        torch.Size([2, 64, 9, 14])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        key_channels: int | None = None,
        value_channels: int | None = None,
        heads: int = 4,
        max_distance: int = 16,
        downsample: int = 1,
    ) -> None:
        super().__init__()
        if min(heads, downsample, max_distance + 1) < 1 or kernel_size % 2 == 0:
            raise ValueError(
                "heads and downsample must be positive, max_distance not negative and kernel_size "
                f"odd; got {heads}, {downsample}, {max_distance} and {kernel_size}"
            )
        quarter = max(out_channels // (4 * heads), 1) * heads
        keys, values = key_channels or quarter, value_channels or quarter
        if keys % heads or values % heads or values >= out_channels:
            raise ValueError(
                f"key_channels and value_channels must be multiples of the {heads} heads, and the "
                f"latter below out_channels={out_channels}; got {keys} and {values}"
            )
        self.heads, self.max_distance, self.downsample = heads, max_distance, downsample
        self.widths = [keys, keys, values]
        self.conv = nn.Conv2d(in_channels, out_channels - values, kernel_size, 1, kernel_size // 2)
        self.qkv = nn.Conv2d(in_channels, sum(self.widths), 1)
        self.mix = nn.Conv2d(values, values, 1)
        self.relative = nn.Parameter(torch.empty(2, 2 * max_distance + 1, keys // heads))
        nn.init.normal_(self.relative, std=(keys // heads) ** -0.5)

    def _axis(self, q: Tensor, axis: int, places: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Further channels of queries and keys, whose product is one axis's relative logit."""
        lines = torch.arange(size, device=q.device)
        offsets = (lines - places[:, None]).clamp(-self.max_distance, self.max_distance)
        logits = (q @ self.relative[axis].T).gather(
            -1, (offsets + self.max_distance).expand(*q.shape[:2], -1, -1)
        )
        return logits, (lines == places[:, None]).to(logits).expand_as(logits)

    def attend(self, x: Tensor) -> Tensor:
        """``[B, in_channels, H, W] -> [B, value_channels, H, W]``, without downsampling."""
        height, width = x.shape[2:]
        parts = run_layers(x, [self.qkv]).flatten(2).split(self.widths, 1)
        q, k, v = (part.unflatten(1, (self.heads, -1)).mT for part in parts)
        pixels = torch.arange(height * width, device=x.device)
        rows, columns = (
            self._axis(q, 0, pixels // width, height),
            self._axis(q, 1, pixels % width, width),
        )
        queries, keys = (torch.cat(three, -1) for three in zip((q, k), rows, columns, strict=True))
        # PyTorch's fused attention wants one width for all three, and on a GPU a multiple of 8.
        common = -(-max(queries.shape[-1], v.shape[-1]) // 8) * 8
        queries, keys, v = (
            functional.pad(t, (0, common - t.shape[-1])).contiguous() for t in (queries, keys, v)
        )
        out = functional.scaled_dot_product_attention(queries, keys, v, scale=q.shape[-1] ** -0.5)
        out = out[..., : self.widths[2] // self.heads].mT.reshape(
            len(x), self.widths[2], height, width
        )
        return run_layers(out, [self.mix])

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 4:
            raise ValueError(f"expected images of shape [B, C, H, W], got {list(x.shape)}")
        if self.downsample == 1:
            attended = self.attend(x)
        else:
            attended = self.attend(functional.avg_pool2d(x, self.downsample, ceil_mode=True))
            attended = functional.interpolate(
                attended, scale_factor=self.downsample, mode="bilinear"
            )
        return torch.cat([run_layers(x, [self.conv]), attended[..., : x.shape[2], : x.shape[3]]], 1)
