"""The attention layers that Tables 5 and 6 compare with, behind the same calls."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.nn import BodySparseAttention
from meshgraph.nn.fusion.projection import project


class FullSelfAttention(BodySparseAttention):
    """The same weights, but every query attends to all, or to those that ``mask`` allows."""

    mask: Tensor | None = None

    def forward(self, x: Any, edge_index: Any, pos: Any = None, *_: Any) -> Tensor:  # type: ignore[override]
        keyed = x + pos
        inputs = ((self.lin_query, keyed), (self.lin_key, keyed), (self.lin_value, x))
        q, k, v = (self._heads(lin, given).transpose(1, 2) for lin, given in inputs)
        out = functional.scaled_dot_product_attention(
            q, k, v, self.mask, self.dropout * self.training
        )
        return project(self.lin_out, out.transpose(1, 2).flatten(2))


class BilinearSampling(nn.Module):
    """Each level's features at the reference point itself."""

    def __init__(self, channels: int, levels: int) -> None:
        super().__init__()
        self.mix = nn.Linear(levels * channels, channels)

    def forward(self, query: Tensor, points: Tensor, maps: Sequence[Tensor], pos: Tensor) -> Tensor:
        grid = (2 * points - 1).unsqueeze(1)
        samples = [
            functional.grid_sample(x.to(grid.dtype), grid, align_corners=False) for x in maps
        ]
        return self.mix(torch.cat(samples, 1).squeeze(2).mT)


class FullCrossAttention(nn.Module):
    """Every query attends to every pixel of one map."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.place = nn.Sequential(nn.Linear(2, channels), nn.ReLU(), nn.Linear(channels, channels))
        self.attention = nn.MultiheadAttention(channels, heads, batch_first=True)

    def forward(self, query: Tensor, points: Tensor, maps: Sequence[Tensor], pos: Tensor) -> Tensor:
        (level,) = maps
        rows, columns = ((torch.arange(n).to(points) + 0.5) / n for n in level.shape[2:])
        values = level.flatten(2).mT
        keys = values + self.place(torch.cartesian_prod(rows, columns).flip(1))
        return self.attention(query + pos + self.place(points), keys, values, need_weights=False)[0]
