"""How a coarse mesh follows its joints, if it is a membrane in which they are pinned."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from meshgraph.models.deformer.template import Template

_PIN_STIFFNESS = 100.0  # against 1 for an edge
_TETHER_STIFFNESS = 1e-3


def membrane_weights(template: Template) -> Tensor:
    """``[n, J]``, which gives the vertices' displacements from those of the joints.

    They minimise the energy of three kinds of spring. Edges make neighbours move alike. Pins make
    the regressed joints move as the joints do. And a faint tether from each vertex to its nearest
    joint holds loose pieces, such as eyes.
    """
    joints, vertices = template.split(template.nodes)
    num_vertices = len(vertices)
    edges = template.mesh_edges.numpy()
    shape = (num_vertices, num_vertices)
    adjacency = sparse.csr_array((np.ones(edges.shape[1]), edges), shape)
    regressor = sparse.csr_array(template.coarse_regressor.double().numpy())
    nearest_joint = torch.cdist(vertices, joints).argmin(1)
    tethers = np.eye(len(joints))[nearest_joint]

    stiffness = (
        sparse.csgraph.laplacian(adjacency)
        + _PIN_STIFFNESS * regressor.T @ regressor
        + _TETHER_STIFFNESS * sparse.eye_array(num_vertices)
    )
    forces = _PIN_STIFFNESS * regressor.T.toarray() + _TETHER_STIFFNESS * tethers
    weights = splu(sparse.csc_array(stiffness)).solve(forces)
    return torch.from_numpy(weights).float()
