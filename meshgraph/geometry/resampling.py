"""Coarser versions of a mesh, with linear maps down to them and back up."""

import operator
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from meshgraph.geometry.triangles import check_mesh


def blend(x: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """``[..., N, C] -> [..., M, C]``: sums the rows ``index`` ``[M, K]`` with their ``weight``."""
    if x.is_floating_point():
        weight = weight.to(x.dtype)

    # The batch is folded into the columns, [N, batch * C], so each gather copies whole rows.
    vertices_first = x.movedim(-2, 0)
    rows = vertices_first.flatten(1)
    out = rows.index_select(0, index[:, 0]) * weight[:, :1]
    for k in range(1, weight.shape[1]):
        out = torch.addcmul(out, rows.index_select(0, index[:, k]), weight[:, k : k + 1])
    return out.view(len(index), *vertices_first.shape[1:]).movedim(0, -2).contiguous()


class VertexMap(torch.nn.Module):
    """A sparse matrix ``[M, N]`` that makes each new vertex a blend of a few old ones.

    ``map(x)`` and ``map @ x`` take ``[..., N, C]`` to ``[..., M, C]``. It is held as two dense
    buffers, so it moves with a model to any device.

    Args:
        index: ``[M, K]``, the old vertices of each new one.
        weight: ``[M, K]``, the weight of each of those old vertices.
        num_inputs: ``N``.
    """

    index: Tensor
    weight: Tensor

    def __init__(self, index: Tensor, weight: Tensor, num_inputs: int) -> None:
        super().__init__()
        self.register_buffer("index", index)
        self.register_buffer("weight", weight)
        self.shape = torch.Size((len(index), num_inputs))

    @classmethod
    def from_scipy(cls, matrix: scipy.sparse.csr_array, dtype: torch.dtype) -> "VertexMap":
        """The map of a SciPy matrix. Rows shorter than the longest are padded with zeros."""
        row_lengths = np.diff(matrix.indptr)
        is_entry = np.arange(row_lengths.max(initial=1)) < row_lengths[:, None]

        index = np.zeros(is_entry.shape, np.int64)
        index[is_entry] = matrix.indices
        weight = np.zeros(is_entry.shape)
        weight[is_entry] = matrix.data
        return cls(torch.from_numpy(index), torch.from_numpy(weight).to(dtype), matrix.shape[1])

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() < 2 or x.shape[-2] != self.shape[1]:
            raise ValueError(f"expected shape [..., {self.shape[1]}, C], got {list(x.shape)}")
        return blend(x, self.index, self.weight)

    def __matmul__(self, x: Tensor) -> Tensor:
        return self(x)

    def pull_back(self, rows: Tensor) -> Tensor:
        """``rows @ map``: turns a regressor ``[J, M]`` on new vertices into one on old vertices."""
        weighted = (rows.unsqueeze(-1) * self.weight).flatten(-2)
        out = weighted.new_zeros(*rows.shape[:-1], self.shape[1])
        return out.index_add(-1, self.index.flatten(), weighted)

    def to_dense(self) -> Tensor:
        return self.weight.new_zeros(self.shape).scatter_add(1, self.index, self.weight)

    def extra_repr(self) -> str:
        return f"{self.shape[1]} -> {self.shape[0]}"


class Level(NamedTuple):
    """A coarse mesh, whose vertices are ``down(vertices)``."""

    faces: Tensor
    down: VertexMap
    up: VertexMap


def decimate(vertices: Tensor, faces: Tensor, num_vertices: int) -> Level:
    """Reduces a mesh to exactly ``num_vertices`` by quadric edge collapse.

    The coarse vertices are a subset of the fine ones, in their order. Pieces, holes and handles are
    kept. ``up`` puts each fine vertex at its closest point on the coarse surface, so its rows are
    non-negative and sum to 1.

    Args:
        vertices: ``[N, 3]``.
        faces: ``[F, 3]``.

    Raises:
        ValueError: If the mesh's topology needs more vertices than that.
    """
    # Imported here, since they load numba.
    from meshgraph.geometry.collapse import collapse_edges
    from meshgraph.geometry.projection import project_to_faces

    check_mesh(vertices, faces)
    num_fine = len(vertices)
    if vertices.dim() != 2 or not vertices.isfinite().all():
        raise ValueError("decimation needs one mesh [N, 3] whose coordinates are all finite")
    if not 0 < operator.index(num_vertices) <= num_fine:
        raise ValueError(f"num_vertices must be between 1 and {num_fine}, got {num_vertices}")

    points = np.ascontiguousarray(vertices.detach().cpu().double().numpy())
    merged_into, kept_faces = collapse_edges(points, faces.cpu().numpy(), num_vertices)
    is_kept = merged_into == np.arange(num_fine)
    if is_kept.sum() > num_vertices:
        raise ValueError(
            f"cannot reach {num_vertices} vertices: this mesh's pieces, holes and handles "
            f"need {is_kept.sum()}"
        )

    kept = torch.from_numpy(np.flatnonzero(is_kept)).unsqueeze(1)
    down = VertexMap(kept, torch.ones_like(kept, dtype=vertices.dtype), num_fine)

    coarse_index = torch.from_numpy(is_kept.cumsum() - 1)  # the new index of each kept vertex
    corners, weights = project_to_faces(points, kept_faces, merged_into)
    up_weight = torch.from_numpy(weights).to(vertices.dtype)
    up = VertexMap(coarse_index[corners], up_weight, num_vertices)

    device = faces.device
    return Level(coarse_index[kept_faces].to(device), down.to(device), up.to(device))
