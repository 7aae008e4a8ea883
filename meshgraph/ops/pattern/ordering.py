"""Node orders that bring a graph's edges close together in its adjacency matrix."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor

MAX_AMD_SEPARATOR = 4000
"""AMD comes with a factorization, whose time is cubic in the graph's separators. For a torus of a
million vertices, the bound used here is 3,000 nodes."""

_HUB_FACTOR = 4  # a hub has more than this many times the median degree


def _symmetric(edge_index: Tensor, num_nodes: int) -> scipy.sparse.csr_array:
    """The adjacency matrix, with each edge both ways and a self-loop at each node."""
    source, target = edge_index.cpu().numpy()
    shape = (num_nodes, num_nodes)
    matrix = scipy.sparse.csr_array((np.ones(len(source), bool), (target, source)), shape)
    return matrix + matrix.T + scipy.sparse.eye_array(num_nodes, dtype=bool)


def _banded_order(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray, int]:
    """The hubs, the other nodes by reverse Cuthill-McKee, and a bound on their separators."""
    degree = np.diff(matrix.indptr)
    # Left in, hubs would put every node two steps from any other.
    is_hub = degree > _HUB_FACTOR * np.median(degree)
    hubs = np.flatnonzero(is_hub)
    rest = np.flatnonzero(~is_hub)

    rest = rest[reverse_cuthill_mckee(matrix[rest][:, rest], symmetric_mode=True)]
    band = matrix[rest][:, rest].tocoo()
    bandwidth = int(np.abs(band.row - band.col).max())
    return hubs, rest, bandwidth


def _amd_order(matrix: scipy.sparse.csr_array) -> np.ndarray:
    """The approximate minimum degree order, from QDLDL.

    QDLDL gives it only with a factorization, so the diagonal is made dominant for one to exist.
    """
    import qdldl

    degree = np.diff(matrix.indptr).astype(float)
    dominant = matrix + scipy.sparse.diags_array(degree)
    _lower, _diagonal, order = qdldl.Solver(scipy.sparse.csc_matrix(dominant)).factors()
    return order


def node_order(edge_index: Tensor, num_nodes: int, method: str = "amd") -> Tensor:
    """A permutation ``[N]`` that lists the old nodes in their new order.

    Hubs, such as a body's joints, come first. AMD starts from the banded order of the rest, so the
    result hardly depends on how the mesh happened to be numbered.

    Args:
        method: ``"amd"`` (approximate minimum degree, as in DeFormer), ``"rcm"`` (reverse
            Cuthill-McKee), or ``"auto"``: AMD for mesh-like graphs, else RCM.
    """
    if method not in ("amd", "rcm", "auto"):
        raise ValueError(f"method must be 'amd', 'rcm' or 'auto', got {method!r}")
    if num_nodes == 0:
        return edge_index.new_zeros(0, dtype=torch.int64)

    matrix = _symmetric(edge_index, num_nodes)
    hubs, rest, separator = _banded_order(matrix)
    if method == "amd" and separator > MAX_AMD_SEPARATOR:
        raise ValueError(
            f"AMD is for mesh-like graphs, and this one's separators of up to {separator} nodes "
            f"exceed the limit of {MAX_AMD_SEPARATOR}; use 'rcm'"
        )
    if method != "rcm" and separator <= MAX_AMD_SEPARATOR:
        rest = rest[_amd_order(matrix[rest][:, rest])]
    return torch.from_numpy(np.concatenate([hubs, rest])).to(edge_index.device, torch.int64)
