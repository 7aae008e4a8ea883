"""Section 4.3: from the queries' coordinates to a dense mesh of physical size."""

import torch
from torch import Tensor, nn

from meshgraph.geometry import VertexMap, mesh_edges
from meshgraph.geometry.laplacian import smooth_along
from meshgraph.geometry.resampling import blend
from meshgraph.graphs.reposing import repose
from meshgraph.models.deformer.decoder import MLP
from meshgraph.models.deformer.template import Template

_MOST_GROWTH = 6  # of the vertices in one linear layer


class LinearUpsampler(nn.Module):
    """The paper's: linear layers along the vertex axis, such as 431, 1,723 and 6,890 wide, and then
    Taubin smoothing. They start as interpolation. At full resolution it only smooths.
    """

    edges: Tensor

    def __init__(self, template: Template, smoothing: int) -> None:
        super().__init__()
        few, many = len(template.down_index), len(template.vertices)
        self.smoothing, self.layers = smoothing, nn.Sequential()
        self.register_buffer("edges", mesh_edges(template.faces, many), persistent=False)
        if many > _MOST_GROWTH * few:
            first = nn.Linear(few, round((few * many) ** 0.5), bias=False)
            first.weight.detach()[:few] = torch.eye(few)
            self.layers.append(first)
        if many > few:
            last = nn.Linear(first.out_features if self.layers else few, many, bias=False)
            last.weight.detach().zero_()[:, :few] = VertexMap(
                template.up_index.long(), template.up_weight, few
            ).to_dense()
            self.layers.append(last)

    def forward(self, vertices: Tensor, template: Template) -> Tensor:
        centre = vertices.mean(1, keepdim=True)
        return centre + smooth_along(
            self.layers((vertices - centre).mT).mT, self.edges, self.smoothing
        )


class CompactUpsampler(nn.Module):
    """Poses the whole template to the coarse mesh's joints, which brings back the face and hands,
    and adds what the coarse mesh has beyond that: smoothed, and blended by three learned weights
    for each vertex.
    """

    def __init__(self, template: Template, smoothing: int) -> None:
        super().__init__()
        self.smoothing, self.shares = smoothing, nn.Parameter(torch.zeros_like(template.up_weight))

    def forward(self, vertices: Tensor, template: Template) -> Tensor:
        with torch.no_grad():
            rest, joints = (
                template.landmarks @ template.split(template.nodes)[1],
                template.landmarks @ vertices,
            )
            posed = repose(template.vertices, template.parts, rest, joints)
        beyond = smooth_along(vertices - template.down(posed), template.mesh_edges, self.smoothing)
        return posed + blend(beyond, template.up_index, template.up_weight + self.shares)


class ScaleEstimator(nn.Module):
    """Metres in a unit of image space: the template's edges over the mesh's, which an MLP tunes."""

    def __init__(self, template: Template) -> None:
        super().__init__()
        self.correction = MLP(template.nodes.numel(), 32, 1).zeroed()

    def forward(self, nodes: Tensor, template: Template) -> Tensor:
        nodes = nodes.detach()
        rest, found = (
            template.edge_lengths(template.split(x)[1]).mean(-1) for x in (template.nodes, nodes)
        )
        shape = (nodes - nodes.mean(1, keepdim=True)) * (rest / found)[:, None, None]
        return rest / found * (self.correction(shape.flatten(1))[:, 0] / 10).exp()
