"""Reads the mesh levels in GraphCMR's ``mesh_downsampling.npz``, which METRO also uses."""

import os

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from meshgraph.geometry import Level, VertexMap
from meshgraph.pickles import read_arrays


def _affine(
    up: scipy.sparse.csr_array, coarse: np.ndarray, fine: np.ndarray
) -> scipy.sparse.csr_array:
    """Refits the rows of ``up`` that do not sum to 1, on the same vertices.

    The file's rows sum to between 0.83 and 1.05, so the result changes when the body moves.
    Dividing by the sum would shift vertices by centimetres. This takes the weights that sum to 1,
    come closest to the fine vertex, and among those differ least from the file's.
    """
    up = up.astype(np.float64)
    up.eliminate_zeros()
    for row in np.flatnonzero(np.abs(up.sum(1) - 1) > 1e-6):
        slots = slice(up.indptr[row], up.indptr[row + 1])
        weights, corners = up.data[slots], coarse[up.indices[slots]]
        if not len(weights):
            raise ValueError(f"row {row} of U is empty")
        weights += (1 - weights.sum()) / len(weights)
        spread = corners - corners.mean(0)  # changes along these rows keep the sum
        weights += np.linalg.lstsq(spread.T, fine[row] - weights @ corners, rcond=1e-3)[0]
    return up


def load_level(path: str | os.PathLike[str], vertices: Tensor, num_vertices: int) -> Level:
    """The file's level of ``num_vertices``, with maps from and to the level of ``vertices``."""
    arrays = read_arrays(path, ("D", "U", "F"))
    try:
        if len(arrays) < 3:
            raise ValueError("it needs the arrays D, U and F")
        downs, ups = ([scipy.sparse.csr_array(m) for m in arrays[key]] for key in "DU")
        sizes = [downs[0].shape[1], *(down.shape[0] for down in downs)]
        if (
            len(vertices) not in sizes
            or num_vertices not in sizes[sizes.index(len(vertices)) + 1 :]
        ):
            raise ValueError(
                f"its levels have {sizes} vertices, not {len(vertices)} and then {num_vertices}"
            )
        points = vertices.detach().cpu().double().numpy()
        down = up = scipy.sparse.eye_array(len(points), format="csr")
        for step in range(sizes.index(len(vertices)), sizes.index(num_vertices)):
            fine, points = points, downs[step] @ points
            down, up = downs[step] @ down, up @ _affine(ups[step], points, fine)
        faces = np.array(arrays["F"][sizes.index(num_vertices) - len(sizes)], np.int64)
    except (ValueError, IndexError, TypeError) as error:
        raise ValueError(f"cannot take mesh levels from {path}: {error}") from error
    maps = (VertexMap.from_scipy(m, vertices.dtype).to(vertices.device) for m in (down, up))
    return Level(torch.from_numpy(faces).to(vertices.device), *maps)
