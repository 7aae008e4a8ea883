"""The cotangent Laplacian and Taubin smoothing."""

import torch
from torch import Tensor
from torch_geometric.utils import coalesce

from meshgraph.geometry.triangles import check_mesh, mesh_edges


def cotangent_laplacian(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    r"""The symmetric, unnormalised cotangent Laplacian as a weighted graph.

    .. math::
        (L x)_i = \tfrac12 \sum_j (\cot \alpha_{ij} + \cot \beta_{ij}) (x_j - x_i)

    The angles lie opposite the edge. Faces without area add nothing, where PyG's
    ``get_mesh_laplacian``, whose sign this shares, gives NaN.

    Args:
        vertices: ``[..., N, 3]``.
        faces: ``[F, 3]``.

    Returns:
        ``edge_index`` ``[2, E]``, the diagonal included, and the entries ``[..., E]``.
    """
    check_mesh(vertices, faces)
    count, (i, j) = vertices.shape[-2], (faces.T.long().roll(-shift, 0) for shift in (1, 2))
    axes = vertices.mT.contiguous()  # faces go last, so that every step runs along long rows
    sides = axes[..., j] - axes[..., i]  # [..., axis, opposite corner, face]
    sine = torch.linalg.cross(*sides.unbind(-2)[:2], dim=-2).mT.contiguous().norm(dim=-1)
    flat = sine <= torch.finfo(vertices.dtype).eps * sides.square().sum((-3, -2))
    cosine = -(sides.roll(1, -2) * sides.roll(2, -2)).sum(-3)
    share = torch.where(flat, 0, 0.5 / torch.where(flat, 1, sine))
    weight = (cosine * share.unsqueeze(-2)).flatten(-2).movedim(-1, 0)
    pairs, both = torch.stack([i, j]).flatten(1), torch.cat([weight, weight])
    used = torch.bincount(pairs[0], minlength=count).nonzero()[:, 0]
    diagonal = both.new_zeros(count, *both.shape[1:]).index_add(0, pairs.flatten(), both)[used]
    index = torch.cat([pairs, pairs.flip(0), used.expand(2, -1)], 1)
    index, entries = coalesce(index, torch.cat([both, -diagonal]), count, sort_by_row=False)
    return index, entries.movedim(0, -1)


def taubin_smooth(
    vertices: Tensor,
    faces: Tensor,
    iterations: int = 10,
    shrink: float = 0.5,
    inflate: float = -0.53,
) -> Tensor:
    r"""Removes noise from a surface while keeping its volume. Differentiable.

    Each iteration moves every vertex towards the mean of its neighbours, first by the share
    ``shrink`` (:math:`\lambda`) and then by ``inflate`` (:math:`\mu < -\lambda`).

    Args:
        vertices: ``[..., N, 3]``. A vertex with no neighbours stays where it is.
        faces: ``[F, 3]``.
    """
    check_mesh(vertices, faces)
    return smooth_along(
        vertices, mesh_edges(faces, vertices.shape[-2]), iterations, shrink, inflate
    )


def smooth_along(
    vertices: Tensor,
    edge_index: Tensor,
    iterations: int,
    shrink: float = 0.5,
    inflate: float = -0.53,
) -> Tensor:
    """:func:`taubin_smooth` on the result of :func:`~meshgraph.geometry.mesh_edges`."""
    count, (source, target) = vertices.shape[-2], edge_index
    degree = torch.bincount(target, minlength=count)
    offsets, connected = degree.cumsum(0) - degree, (degree > 0).to(vertices.dtype).unsqueeze(1)
    rows = vertices.movedim(-2, 0)
    x = rows.flatten(1)
    for step in (shrink, inflate) * iterations:
        mean = torch.nn.functional.embedding_bag(source, x, offsets, mode="mean")
        x = x.lerp(mean, step * connected)
    return x.view(rows.shape).movedim(0, -2).contiguous()
