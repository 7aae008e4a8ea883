"""The attention-augmented convolution of Bello et al. (2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.nn.fusion.convolutions import convolve

_HEAD_WIDTH_MULTIPLE = 8  # PyTorch's fused GPU attention needs head widths to be multiples of this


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
        max_distance: Relative positions are clipped to this many pixels.
        downsample: Attention runs on the input average-pooled by this factor, and its output is
            interpolated back.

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
        key_channels = key_channels or quarter
        value_channels = value_channels or quarter
        if key_channels % heads or value_channels % heads or value_channels >= out_channels:
            raise ValueError(
                f"key_channels and value_channels must be multiples of the {heads} heads, and the "
                f"latter below out_channels={out_channels}; got {key_channels} and {value_channels}"
            )
        self.heads = heads
        self.max_distance = max_distance
        self.downsample = downsample
        self.qkv_channels = [key_channels, key_channels, value_channels]

        conv_channels = out_channels - value_channels
        self.conv = nn.Conv2d(in_channels, conv_channels, kernel_size, padding=kernel_size // 2)
        self.qkv = nn.Conv2d(in_channels, sum(self.qkv_channels), 1)
        self.mix = nn.Conv2d(value_channels, value_channels, 1)

        # An embedding for each offset between rows, and for each between columns.
        head_channels = key_channels // heads
        self.relative = nn.Parameter(torch.empty(2, 2 * max_distance + 1, head_channels))
        nn.init.normal_(self.relative, std=head_channels**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 4:
            raise ValueError(f"expected images of shape [B, C, H, W], got {list(x.shape)}")
        if self.downsample == 1:
            attended = self.attend(x)
        else:
            pooled = functional.avg_pool2d(x, self.downsample, ceil_mode=True)
            attended = functional.interpolate(
                self.attend(pooled), scale_factor=self.downsample, mode="bilinear"
            )

        height, width = x.shape[2:]
        return torch.cat([convolve(self.conv, x), attended[..., :height, :width]], dim=1)

    def attend(self, x: Tensor) -> Tensor:
        """``[B, in_channels, H, W] -> [B, value_channels, H, W]``, without downsampling."""
        batch, _, height, width = x.shape
        qkv = convolve(self.qkv, x).flatten(2).split(self.qkv_channels, dim=1)
        query, key, value = (part.unflatten(1, (self.heads, -1)).mT for part in qkv)
        scale = query.shape[-1] ** -0.5

        pixels = torch.arange(height * width, device=x.device)
        row_logits, row_one_hot = self._relative_channels(query, 0, pixels // width, height)
        column_logits, column_one_hot = self._relative_channels(query, 1, pixels % width, width)
        query = torch.cat([query, row_logits, column_logits], dim=-1)
        key = torch.cat([key, row_one_hot, column_one_hot], dim=-1)

        out = _padded_attention(query, key, value, scale)
        _, _, value_channels = self.qkv_channels
        out = out.mT.reshape(batch, value_channels, height, width)
        return convolve(self.mix, out)

    def _relative_channels(
        self, query: Tensor, axis: int, positions: Tensor, size: int
    ) -> tuple[Tensor, Tensor]:
        """Further channels for queries and keys, whose product is one axis's relative logit.

        A query gets its logit for each row (or column), and a key gets a one-hot code of its own.

        Args:
            query: ``[B, heads, pixels, C]``.
            axis: 0 for rows and 1 for columns.
            positions: ``[pixels]``: where each pixel lies along that axis, which is ``size`` long.

        Returns:
            Both as ``[B, heads, pixels, size]``.
        """
        key_positions = torch.arange(size, device=query.device)
        offsets = (key_positions - positions[:, None]).clamp(-self.max_distance, self.max_distance)
        embedding_index = (offsets + self.max_distance).expand(*query.shape[:2], -1, -1)
        logits = (query @ self.relative[axis].T).gather(-1, embedding_index)
        one_hot = (key_positions == positions[:, None]).to(logits).expand_as(logits)
        return logits, one_hot


def _padded_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Attention by PyTorch's fused kernels, which want one width for all three inputs."""
    value_width = value.shape[-1]
    widest = max(query.shape[-1], value_width)
    width = (widest + _HEAD_WIDTH_MULTIPLE - 1) // _HEAD_WIDTH_MULTIPLE * _HEAD_WIDTH_MULTIPLE
    query, key, value = (
        functional.pad(part, (0, width - part.shape[-1])).contiguous()
        for part in (query, key, value)
    )
    out = functional.scaled_dot_product_attention(query, key, value, scale=scale)
    return out[..., :value_width]
