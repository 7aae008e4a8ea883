"""The cotangent Laplacian and Taubin smoothing."""

import torch
from torch import Tensor
from torch_geometric.utils import coalesce

from meshgraph.geometry.triangles import check_mesh, mesh_edges


def _half_cotangents(vertices: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """``[..., 3, F]``: half the cotangent at each corner of each face, or 0 if it has no area.

    ``start`` and ``end`` ``[3, F]`` are the ends of the edge opposite each corner.
    """
    coordinates = vertices.mT.contiguous()  # puts the long axis last, where it vectorises
    edges = coordinates[..., end] - coordinates[..., start]  # [..., axis, corner, face]

    first_edge, second_edge, _ = edges.unbind(-2)
    normal = torch.linalg.cross(first_edge, second_edge, dim=-2)
    double_area = normal.mT.contiguous().norm(dim=-1)
    rounding_error = torch.finfo(vertices.dtype).eps * edges.square().sum((-3, -2))
    degenerate = double_area <= rounding_error

    # The cotangent is the dot product of a corner's two edges over their cross product's length.
    dot_products = -(edges.roll(shifts=1, dims=-2) * edges.roll(shifts=2, dims=-2)).sum(-3)
    divisor = torch.where(degenerate, 1, double_area)  # keeps the gradient finite
    factor = torch.where(degenerate, 0, 0.5 / divisor)
    return dot_products * factor.unsqueeze(-2)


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
    num_vertices = vertices.shape[-2]
    corners = faces.T.long()
    start = corners.roll(shifts=-1, dims=0)
    end = corners.roll(shifts=-2, dims=0)

    # Each corner weighs the edge opposite it, in both directions. Edges go first, for coalesce.
    edge_index = torch.stack([start, end]).flatten(1)
    one_way = _half_cotangents(vertices, start, end).flatten(-2).movedim(-1, 0)
    weights = torch.cat([one_way, one_way])

    # The diagonal makes each row sum to 0. A vertex with no face has no entry.
    used = torch.bincount(edge_index[0], minlength=num_vertices).nonzero()[:, 0]
    row_sums = weights.new_zeros(num_vertices, *weights.shape[1:])
    row_sums = row_sums.index_add(0, edge_index.flatten(), weights)
    self_loops = used.expand(2, -1)

    index = torch.cat([edge_index, edge_index.flip(0), self_loops], 1)
    entries = torch.cat([weights, -row_sums[used]])
    index, entries = coalesce(index, entries, num_vertices, sort_by_row=False)
    return index, entries.movedim(0, -1)


def taubin_smooth(
    vertices: Tensor,
    faces: Tensor,
    iterations: int = 10,
    shrink: float = 0.5,
    inflate: float = -0.53,
) -> Tensor:
    r"""Removes noise from a surface while keeping its volume. Differentiable.

    Each iteration moves every vertex towards the mean of its neighbours, first by the factor
    ``shrink`` (:math:`\lambda`) and then by ``inflate`` (:math:`\mu < -\lambda`).

    Args:
        vertices: ``[..., N, 3]``. A vertex with no neighbours stays where it is.
        faces: ``[F, 3]``.
    """
    check_mesh(vertices, faces)
    edge_index = mesh_edges(faces, vertices.shape[-2])
    return smooth_along(vertices, edge_index, iterations, shrink, inflate)


def smooth_along(
    vertices: Tensor,
    edge_index: Tensor,
    iterations: int,
    shrink: float = 0.5,
    inflate: float = -0.53,
) -> Tensor:
    """:func:`taubin_smooth` on the result of :func:`~meshgraph.geometry.mesh_edges`."""
    source, target = edge_index
    degree = torch.bincount(target, minlength=vertices.shape[-2])
    first_edge = degree.cumsum(0) - degree
    has_neighbours = (degree > 0).to(vertices.dtype).unsqueeze(1)

    # The batch is folded into the columns, [N, batch * 3], so embedding_bag can average neighbours.
    vertices_first = vertices.movedim(-2, 0)
    rows = vertices_first.flatten(1)
    for _ in range(iterations):
        for step in (shrink, inflate):
            mean = torch.nn.functional.embedding_bag(source, rows, offsets=first_edge, mode="mean")
            rows = rows.lerp(mean, step * has_neighbours)
    return rows.view(vertices_first.shape).movedim(0, -2).contiguous()
