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
        self.channels, self.heads, self.levels, self.points = channels, heads, levels, points
        self.backend = backend
        self.lin_offset = Linear(channels, heads * levels * points * 2)
        self.lin_weight = Linear(channels, heads * levels * points)
        self.lin_value, self.lin_out = Linear(channels, channels), Linear(channels, channels)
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
        self.lin_offset.bias.view(self.heads, self.levels, self.points, 2).copy_(
            rays.view(-1, 1, 1, 2) * steps
        )

    def _check(self, query: Tensor, reference_points: Tensor, maps: Sequence[Tensor]) -> None:
        if isinstance(maps, Tensor) or len(maps) != self.levels:
            raise ValueError(f"the layer was built for a list of {self.levels} maps")
        samples = maps[0].shape[0]
        for level, image in enumerate(maps):
            if image.dim() != 4 or image.shape[:2] != (samples, self.channels):
                raise ValueError(
                    f"map {level} must have shape [{samples}, {self.channels}, height, width], "
                    f"got {list(image.shape)}"
                )
        batched = query.dim() == 3 and query.shape[0] == samples
        if (
            not (batched or (query.dim() == 2 and query.shape[0] % samples == 0))
            or query.shape[-1] != self.channels
        ):
            raise ValueError(
                f"query must have shape [{samples}, Q, {self.channels}], got {list(query.shape)}"
            )
        count = query.shape[1] if batched else query.shape[0] // samples
        if reference_points.shape not in ((*query.shape[:-1], 2), (count, 2), (1, count, 2)):
            raise ValueError(
                f"reference_points must have shape {[*query.shape[:-1], 2]}, "
                f"got {list(reference_points.shape)}"
            )

    def forward(
        self,
        query: Tensor,
        reference_points: Tensor,
        maps: Sequence[Tensor],
        pos: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        self._check(query, reference_points, maps)
        samples = maps[0].shape[0]
        count = query.shape[1] if query.dim() == 3 else query.shape[0] // samples
        asking, shape = (
            query if pos is None else query + pos,
            (samples, count, self.heads, self.levels, self.points),
        )
        values = [
            project(self.lin_value, image.permute(0, 2, 3, 1)).unflatten(-1, (self.heads, -1))
            for image in maps
        ]
        # Half precision cannot tell neighbouring pixels apart.
        real = accumulator_dtype(values[0].dtype)
        logits = project(self.lin_weight, asking).view(*shape[:3], self.levels * self.points)
        weights = logits.softmax(-1, dtype=real).view(shape)
        # Rows of all of a query's points keep the next step vectorised; a last axis of 2 would not.
        sides = torch.stack(
            [
                asking.new_full((), 1 / side, dtype=real)
                for image in maps
                for side in (image.shape[3], image.shape[2])
            ]
        )
        pixel = sides.view(1, self.levels, 1, 2).expand(*shape[2:], 2).flatten()
        centres = reference_points.to(real).reshape(-1, count, 2).repeat(1, 1, len(pixel) // 2)
        offsets = project(self.lin_offset, asking).view(samples, count, len(pixel))
        locations = torch.addcmul(centres, offsets.to(real), pixel).view(*shape, 2)
        out = project(
            self.lin_out,
            deformable_attention(values, locations, weights, self.backend).reshape(query.shape),
        )
        return (out, (locations, weights)) if return_attention_weights else out

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.channels}, heads={self.heads}, levels={self.levels}, "
            f"points={self.points})"
        )
