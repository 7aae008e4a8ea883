"""Section 4.3: from the queries' coordinates to a dense mesh of physical size."""

import torch
from torch import Tensor, nn

from meshgraph.geometry import mesh_edges
from meshgraph.geometry.laplacian import smooth_along
from meshgraph.geometry.resampling import blend
from meshgraph.graphs.reposing import repose
from meshgraph.models.deformer.mlp import MLP
from meshgraph.models.deformer.template import Template

_MAX_GROWTH = 6  # the factor by which one linear layer may multiply the number of vertices
_SCALE_HIDDEN_CHANNELS = 32
_SCALE_DAMPING = 10  # an output of 1 from the MLP changes the scale by about a tenth


class LinearUpsampler(nn.Module):
    """The paper's upsampler: linear layers along the vertex axis, and then Taubin smoothing.

    For SMPL the layers go from 431 to 1,723 and 6,890 vertices. They start as interpolation. At
    full resolution there are none, and it only smooths.
    """

    edges: Tensor

    def __init__(self, template: Template, smoothing: int) -> None:
        super().__init__()
        num_coarse = len(template.down_index)
        num_dense = len(template.vertices)
        self.smoothing = smoothing
        self.register_buffer("edges", mesh_edges(template.faces, num_dense), persistent=False)

        self.layers = nn.Sequential()
        num_intermediate = num_coarse
        if num_dense > _MAX_GROWTH * num_coarse:
            # This layer starts by copying the coarse vertices into its first outputs.
            num_intermediate = round((num_coarse * num_dense) ** 0.5)  # the geometric mean
            first = nn.Linear(num_coarse, num_intermediate, bias=False)
            first.weight.detach()[:num_coarse] = torch.eye(num_coarse)
            self.layers.append(first)
        if num_dense > num_coarse:
            last = nn.Linear(num_intermediate, num_dense, bias=False)
            nn.init.zeros_(last.weight)
            last.weight.detach()[:, :num_coarse] = template.up_map().to_dense()
            self.layers.append(last)

    def forward(self, vertices: Tensor, template: Template) -> Tensor:
        """``[B, n, 3] -> [B, N, 3]``."""
        centre = vertices.mean(1, keepdim=True)
        dense = self.layers((vertices - centre).mT).mT
        return centre + smooth_along(dense, self.edges, self.smoothing)


class CompactUpsampler(nn.Module):
    """An upsampler with three parameters for each vertex, which keeps face and hands intact.

    It poses the whole template to the coarse mesh's joints. What that leaves unexplained in the
    coarse mesh is smoothed, interpolated and added. ``shares`` corrects the interpolation weights.
    """

    def __init__(self, template: Template, smoothing: int) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.shares = nn.Parameter(torch.zeros_like(template.up_weight))

    def forward(self, vertices: Tensor, template: Template) -> Tensor:
        """``[B, n, 3] -> [B, N, 3]``."""
        with torch.no_grad():
            landmarks = template.landmarks @ vertices
            posed = repose(template.vertices, template.parts, template.rest_landmarks(), landmarks)

        residual = vertices - template.down(posed)
        residual = smooth_along(residual, template.mesh_edges, self.smoothing)
        return posed + blend(residual, template.up_index, template.up_weight + self.shares)


def _mean_edge_length(nodes: Tensor, template: Template) -> Tensor:
    return template.edge_lengths(template.split(nodes).vertices).mean(-1)


class ScaleEstimator(nn.Module):
    """Estimates the scale, in metres per unit of image space.

    That is the template's mean edge length over the mesh's, times a correction from an MLP.
    """

    def __init__(self, template: Template) -> None:
        super().__init__()
        self.correction = MLP(template.nodes.numel(), _SCALE_HIDDEN_CHANNELS, 1).zero_output()

    def forward(self, nodes: Tensor, template: Template) -> Tensor:
        """``[B, Q, 3] -> [B]``. No gradient goes back to ``nodes``."""
        nodes = nodes.detach()
        scale = _mean_edge_length(template.nodes, template) / _mean_edge_length(nodes, template)

        centred = nodes - nodes.mean(1, keepdim=True)
        in_metres = centred * scale[:, None, None]
        log_correction = self.correction(in_metres.flatten(1))[:, 0] / _SCALE_DAMPING
        return scale * log_correction.exp()
