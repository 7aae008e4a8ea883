"""Reads the mesh levels in GraphCMR's ``mesh_downsampling.npz``, which METRO also uses.

Each of its arrays has an entry for each step to a coarser level: ``D`` the sparse matrix down,
``U`` the one back up, and ``F`` the coarser level's faces.
"""

import os
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from torch import Tensor

from meshgraph.geometry import Level, VertexMap
from meshgraph.pickles import read_arrays

_KEYS = ("D", "U", "F")
_SUM_TOLERANCE = 1e-6


def _refit_rows(up: csr_array, coarse: np.ndarray, fine: np.ndarray) -> csr_array:
    """Refits the rows of ``up`` that do not sum to 1, on the same vertices.

    The file's rows sum to between 0.83 and 1.05, so the result changes when the body moves.
    Dividing by the sum would shift vertices by centimetres. This takes the weights that sum to 1,
    come closest to the fine vertex, and among those differ least from the file's.
    """
    up = up.astype(np.float64)
    up.eliminate_zeros()
    for row in np.flatnonzero(np.abs(up.sum(1) - 1) > _SUM_TOLERANCE):
        entries = slice(up.indptr[row], up.indptr[row + 1])
        weights = up.data[entries]  # a view: changing it changes the matrix
        if not len(weights):
            raise ValueError(f"row {row} of U is empty")
        weights += (1 - weights.sum()) / len(weights)

        # With centred corners, the minimum-norm correction sums to 0, so the row still sums to 1.
        corners = coarse[up.indices[entries]]
        centred = corners - corners.mean(0)
        residual = fine[row] - weights @ corners
        correction, *_ = np.linalg.lstsq(centred.T, residual, rcond=1e-3)
        weights += correction
    return up


def _build_level(arrays: dict[str, Any], vertices: Tensor, num_vertices: int) -> Level:
    if len(arrays) < len(_KEYS):
        raise ValueError("it needs the arrays D, U and F")
    downs = [csr_array(matrix) for matrix in arrays["D"]]
    ups = [csr_array(matrix) for matrix in arrays["U"]]

    sizes = [downs[0].shape[1], *(down.shape[0] for down in downs)]
    num_fine = len(vertices)
    coarser_sizes = sizes[sizes.index(num_fine) + 1 :] if num_fine in sizes else []
    if num_vertices not in coarser_sizes:
        raise ValueError(
            f"its levels have {sizes} vertices, not {num_fine} and then {num_vertices}"
        )
    fine_level = sizes.index(num_fine)
    coarse_level = sizes.index(num_vertices)

    points = vertices.detach().cpu().double().numpy()
    down = up = eye_array(num_fine, format="csr")
    for step in range(fine_level, coarse_level):
        coarser_points = downs[step] @ points
        down = downs[step] @ down
        up = up @ _refit_rows(ups[step], coarse=coarser_points, fine=points)
        points = coarser_points

    # Counted from the end, since F may or may not start with the finest level's faces.
    faces = np.array(arrays["F"][coarse_level - len(sizes)], np.int64)
    return Level(
        faces=torch.from_numpy(faces).to(vertices.device),
        down=VertexMap.from_scipy(down, vertices.dtype).to(vertices.device),
        up=VertexMap.from_scipy(up, vertices.dtype).to(vertices.device),
    )


def load_level(path: str | os.PathLike[str], vertices: Tensor, num_vertices: int) -> Level:
    """The file's level of ``num_vertices``, with maps from and to the level of ``vertices``."""
    arrays = read_arrays(path, _KEYS)
    try:
        return _build_level(arrays, vertices, num_vertices)
    except (ValueError, IndexError, TypeError) as error:
        raise ValueError(f"cannot take mesh levels from {path}: {error}") from error
