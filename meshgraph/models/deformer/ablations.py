"""The baseline attention layers of the paper's Tables 5 and 6, as drop-in replacements."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.nn import BodySparseAttention
from meshgraph.nn.fusion.projection import project


def _heads_first(x: Tensor, heads: int) -> Tensor:
    """``[B, Q, D] -> [B, heads, Q, D / heads]``."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


class FullSelfAttention(BodySparseAttention):
    """The same weights, but every query attends to all, or to those that ``mask`` allows."""

    mask: Tensor | None = None

    def forward(self, x: Tensor, edge_index: Tensor, pos: Tensor) -> Tensor:  # type: ignore[override]
        """``[B, Q, D] -> [B, Q, D]``. It ignores ``edge_index``."""
        positioned = x + pos
        query = _heads_first(project(self.lin_query, positioned), self.heads)
        key = _heads_first(project(self.lin_key, positioned), self.heads)
        value = _heads_first(project(self.lin_value, x), self.heads)

        dropout = self.dropout if self.training else 0.0
        out = functional.scaled_dot_product_attention(query, key, value, self.mask, dropout)
        return project(self.lin_out, out.transpose(1, 2).flatten(2))


class BilinearSampling(nn.Module):
    """Each level's features at the reference point itself, mixed by a linear layer."""

    def __init__(self, channels: int, levels: int) -> None:
        super().__init__()
        self.mix = nn.Linear(levels * channels, channels)

    def forward(self, query: Tensor, points: Tensor, maps: Sequence[Tensor], pos: Tensor) -> Tensor:
        """From ``points`` ``[B, Q, 2]`` to ``[B, Q, D]``. It ignores ``query`` and ``pos``."""
        grid = (2 * points - 1).unsqueeze(1)  # grid_sample's coordinates run from -1 to 1
        samples = [
            functional.grid_sample(level.to(grid.dtype), grid, align_corners=False)
            for level in maps
        ]
        features = torch.cat(samples, 1).squeeze(2).mT
        return self.mix(features)


def _cell_centres(level: Tensor, like: Tensor) -> Tensor:
    """``[h * w, 2]``: x and y of each cell of ``level`` ``[B, D, h, w]``, from 0 to 1."""
    height, width = level.shape[2:]
    y = (torch.arange(height).to(like) + 0.5) / height
    x = (torch.arange(width).to(like) + 0.5) / width
    return torch.cartesian_prod(y, x).flip(1)


class FullCrossAttention(nn.Module):
    """Every query attends to every cell of one map. ``place`` is the positional encoding."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.place = nn.Sequential(nn.Linear(2, channels), nn.ReLU(), nn.Linear(channels, channels))
        self.attention = nn.MultiheadAttention(channels, heads, batch_first=True)

    def forward(self, query: Tensor, points: Tensor, maps: Sequence[Tensor], pos: Tensor) -> Tensor:
        """From ``query`` ``[B, Q, D]`` at ``points`` ``[B, Q, 2]`` to ``[B, Q, D]``."""
        (level,) = maps
        value = level.flatten(2).mT
        key = value + self.place(_cell_centres(level, like=points))
        query = query + pos + self.place(points)
        out, _ = self.attention(query, key, value, need_weights=False)
        return out
