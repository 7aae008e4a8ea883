"""DeFormer's cross-attention from a mesh's nodes to an image's feature maps."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear

from meshgraph.nn.fusion.projection import project
from meshgraph.ops import deformable_attention
from meshgraph.ops.runtime.memory import accumulator_dtype


class DeformableMeshAttention(nn.Module):
    r"""Deformable mesh cross-attention, equation 2 of "Deformable Mesh Transformer for 3D Human
    Mesh Recovery" (Yoshiyasu, CVPR 2023).

    .. math::
        z'_q = W_o \Big\Vert_h \sum_{l, k} A_{qhlk} \, (W_v^h x^l)(p_q + \Delta p_{qhlk})

    Each query samples ``points`` places on each level around its reference point :math:`p_q`. The
    offsets :math:`\Delta p`, in pixels of their level, and the weights :math:`A`, one softmax over
    levels and points, are linear in the query. As in Deformable DETR, the weights start equal, and
    head :math:`h` starts on the ray at angle :math:`2 \pi h / H`, 1 to ``points`` pixels out.

    Args:
        channels: The width ``C`` of queries, maps and output.
        heads: The number of heads ``H``, which divides ``C``.
        levels: The number of maps ``L``.
        points: The samples ``K`` for each head and level.
        backend: Passed to :func:`meshgraph.ops.deformable_attention`.

    Shapes:
        - **query:** ``[B, Q, C]``. For a PyG ``Batch`` of one graph for each image, ``[B * Q, C]``.
        - **reference_points:** ``(x, y)`` from 0 to 1 across the image, shaped like the queries
          with 2 channels, or ``[Q, 2]`` for all images.
        - **maps:** ``L`` tensors ``[B, C, height, width]``, as a backbone gives them.
        - **pos:** position embeddings that are added to the queries.
        - **output:** shaped like the queries. On request also the locations ``[B, Q, H, L, K, 2]``
          and weights ``[B, Q, H, L, K]``.

    Example:
        >>> layer = DeformableMeshAttention(32, heads=4, levels=2)
        >>> maps = [torch.randn(2, 32, 14, 10), torch.randn(2, 32, 1, 1)]
        >>> layer(torch.randn(2, 445, 32), torch.rand(2, 445, 2), maps).shape
        torch.Size([2, 445, 32])
    """

    def __init__(
        self,
        channels: int = 256,
        heads: int = 8,
        levels: int = 4,
        points: int = 4,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if min(channels, heads, levels, points) < 1 or channels % heads:
            raise ValueError(
                "channels, heads, levels and points must be positive, and heads must divide "
                f"channels; got {channels}, {heads}, {levels} and {points}"
            )
        self.channels = channels
        self.heads = heads
        self.levels = levels
        self.points = points
        self.backend = backend

        self.lin_offset = Linear(channels, heads * levels * points * 2)
        self.lin_weight = Linear(channels, heads * levels * points)
        self.lin_value = Linear(channels, channels)
        self.lin_out = Linear(channels, channels)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            parameter.zero_()
        nn.init.xavier_uniform_(self.lin_value.weight)
        nn.init.xavier_uniform_(self.lin_out.weight)

        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        rays = torch.stack([angles.cos(), angles.sin()], -1)
        rays = rays / rays.abs().amax(-1, keepdim=True)
        steps = torch.arange(1, self.points + 1).view(-1, 1)
        offsets = self.lin_offset.bias.view(self.heads, self.levels, self.points, 2)
        offsets.copy_(rays.view(-1, 1, 1, 2) * steps)

    def _check(self, query: Tensor, reference_points: Tensor, maps: Sequence[Tensor]) -> None:
        if isinstance(maps, Tensor) or len(maps) != self.levels:
            raise ValueError(f"the layer was built for a list of {self.levels} maps")
        batch_size = maps[0].shape[0]
        for level, feature_map in enumerate(maps):
            if feature_map.dim() != 4 or feature_map.shape[:2] != (batch_size, self.channels):
                raise ValueError(
                    f"map {level} must have shape [{batch_size}, {self.channels}, height, width], "
                    f"got {list(feature_map.shape)}"
                )

        is_batched = query.dim() == 3 and query.shape[0] == batch_size
        is_flat = query.dim() == 2 and query.shape[0] % batch_size == 0
        if not (is_batched or is_flat) or query.shape[-1] != self.channels:
            raise ValueError(
                f"query must have shape [{batch_size}, Q, {self.channels}], got {list(query.shape)}"
            )

        num_queries = query.shape[1] if is_batched else query.shape[0] // batch_size
        one_for_each_query = (*query.shape[:-1], 2)
        allowed_shapes = (one_for_each_query, (num_queries, 2), (1, num_queries, 2))
        if reference_points.shape not in allowed_shapes:
            raise ValueError(
                f"reference_points must have shape {list(one_for_each_query)}, "
                f"got {list(reference_points.shape)}"
            )

    def _pixel_sizes(self, maps: Sequence[Tensor], like: Tensor) -> Tensor:
        """``[H * L * K * 2]``: the width and height of a pixel of each point's level."""
        sizes = []
        for feature_map in maps:
            _, _, height, width = feature_map.shape
            sizes.append(like.new_full((), 1 / width))
            sizes.append(like.new_full((), 1 / height))
        by_level = torch.stack(sizes).view(1, self.levels, 1, 2)
        return by_level.expand(self.heads, self.levels, self.points, 2).flatten()

    def forward(
        self,
        query: Tensor,
        reference_points: Tensor,
        maps: Sequence[Tensor],
        pos: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        self._check(query, reference_points, maps)
        batch_size = maps[0].shape[0]
        num_queries = query.shape[1] if query.dim() == 3 else query.shape[0] // batch_size
        points_shape = (batch_size, num_queries, self.heads, self.levels, self.points)
        query_with_pos = query if pos is None else query + pos

        values = []
        for feature_map in maps:
            projected = project(self.lin_value, feature_map.permute(0, 2, 3, 1))
            values.append(projected.unflatten(-1, (self.heads, -1)))

        # Locations need at least float32: half precision cannot tell neighbouring pixels apart.
        dtype = accumulator_dtype(values[0].dtype)
        logits = project(self.lin_weight, query_with_pos)
        logits = logits.view(batch_size, num_queries, self.heads, self.levels * self.points)
        weights = logits.softmax(-1, dtype=dtype).view(points_shape)

        # All of a query's (x, y) pairs lie in one long last axis, which keeps this step vectorised.
        # A last axis of size 2 would not.
        points_per_query = self.heads * self.levels * self.points
        pixel_sizes = self._pixel_sizes(maps, like=weights)
        centres = reference_points.to(dtype).reshape(-1, num_queries, 2)
        centres = centres.repeat(1, 1, points_per_query)
        offsets = project(self.lin_offset, query_with_pos)
        offsets = offsets.view(batch_size, num_queries, 2 * points_per_query).to(dtype)
        locations = torch.addcmul(centres, offsets, pixel_sizes).view(*points_shape, 2)

        sampled = deformable_attention(values, locations, weights, self.backend)
        out = project(self.lin_out, sampled.reshape(query.shape))
        if return_attention_weights:
            return out, (locations, weights)
        return out

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.channels}, heads={self.heads}, levels={self.levels}, "
            f"points={self.points})"
        )
