"""Initial coordinates from the other paper's pipeline: heatmaps, then the lifter, then skinning.

The decoder then starts from a whole, roughly posed body and only has to correct it, which takes
far less training than finding the pose from the template.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor, nn

from meshgraph.geometry.cameras import fit_camera, to_image
from meshgraph.graphs import Skeleton
from meshgraph.graphs.reposing import LANDMARKS, repose
from meshgraph.models.deformer.decoder import MLP, centred
from meshgraph.models.deformer.template import Template
from meshgraph.models.lifting.lifter import Lifter

_SEEN, _FEWEST = 0.15, 4  # a peak's least height; the best limb joints count however low they are
DEPTH_UNIT, _MOST_PULL = 0.2, 0.2  # of the crop
_PINNED, _FAINT = 100.0, 1e-3
_JOINT_STEP, _VERTEX_STEP = 0.2, 0.02  # corrections are small, and a vertex's own are smaller


def heatmap_peaks(logits: Tensor, depths: Tensor) -> Tensor:
    """``[B, J, h, w] -> [B, J, 4]``: each map's top from 0 to 1 across it, its depth and height."""
    heat, (height, width) = logits.float().sigmoid(), logits.shape[2:]
    top, place = heat.flatten(2).max(-1, keepdim=True)
    rows, columns = (torch.arange(n, device=heat.device) for n in (height, width))
    near = ((rows - place // width).abs() <= 2)[..., None] & ((columns - place % width).abs() <= 2)[
        ..., None, :
    ]
    share = (heat - top[..., None] / 3).clamp(min=0) * near
    share = share / share.sum((2, 3), keepdim=True).clamp(min=1e-30)
    x = (share.sum(2) * (columns + 0.5)).sum(-1) / width
    y = (share.sum(3) * (rows + 0.5)).sum(-1) / height
    return torch.stack([x, y, (share * depths).sum((2, 3)), top[..., 0]], -1)


def _followers(template: Template) -> Tensor:
    """``[n, J]``: how vertices move when joints do, if the mesh is a membrane that they are pinned
    in.
    """
    joints, vertices = template.split(template.nodes)
    pins, count = sparse.csr_array(template.coarse_regressor.double().numpy()), len(vertices)
    links = sparse.csr_array(
        (np.ones(template.mesh_edges.shape[1]), template.mesh_edges.numpy()), (count, count)
    )
    # A faint pull to the nearest joint holds loose pieces, such as eyes.
    system = (
        sparse.csgraph.laplacian(links) + _PINNED * pins.T @ pins + _FAINT * sparse.eye_array(count)
    )
    nearest = np.eye(len(joints))[torch.cdist(vertices, joints).argmin(1)]
    return torch.from_numpy(
        splu(sparse.csc_array(system)).solve(_PINNED * pins.T.toarray() + _FAINT * nearest)
    ).float()


class LiftedStart(nn.Module):
    """Reads maps of COCO's keypoints and their depths, and poses the template to the keypoints.

    What the maps say of each limb joint is also its query's cue in every layer.

    Args:
        lifter: A trained one, which is copied and stays as it is; or the arguments of a new one.
    """

    follows: Tensor
    named: Tensor

    def __init__(
        self,
        channels: int,
        layers: int,
        lifter: Lifter | Mapping[str, Any],
        template: Template,
        joints: Skeleton,
    ) -> None:
        super().__init__()
        self.lifter = copy.deepcopy(lifter) if isinstance(lifter, Lifter) else Lifter(**lifter)
        if self.lifter.encoding != "robust" or self.lifter.skeleton != LANDMARKS:
            raise ValueError("the lifter must have the encoding 'robust' and the skeleton h36m17")
        names = self.lifter.requires_grad_(False).eval().inputs.names
        self.register_buffer("follows", _followers(template), persistent=False)
        named = torch.tensor([[joint == name for name in names] for joint in joints.names])
        self.register_buffer("named", named.float(), persistent=False)
        self._limbs = [LANDMARKS.index(names[joint]) for joint in self.lifter.limbs]
        self.head = nn.Conv2d(channels, 2 * len(names), 1)
        self.head.weight.detach().mul_(0.1)
        self.head.bias.detach().zero_()[: len(names)] = -5  # type: ignore[union-attr]
        self.embed = nn.ModuleList(MLP(7, channels, channels) for _ in range(layers))
        self.trust = nn.Parameter(torch.zeros(layers, 3))

    def train(self, mode: bool = True) -> "LiftedStart":
        super().train(mode).lifter.eval()
        return self

    @torch.no_grad()
    def _posed(self, peaks: Tensor, template: Template) -> Tensor:
        limbs, heights = self.lifter.limbs, peaks[..., 3]
        heights = heights * (
            heights >= heights[:, limbs].topk(_FEWEST).values[:, -1:].clamp(max=_SEEN)
        )
        joints = self.lifter(torch.cat([peaks[..., :2], heights[..., None]], -1))
        camera = fit_camera(joints[:, self._limbs], peaks[:, limbs], heights[:, limbs])
        camera = camera.where(camera[:, :1] > 0.1, 0.5)  # an empty crop gets a centred figure
        rest = template.landmarks @ template.split(template.nodes)[1]
        return to_image(repose(template.nodes, template.node_parts, rest, joints), camera)

    def forward(self, finest: Tensor, template: Template) -> tuple[Tensor, Tensor, Tensor]:
        """The queries' coordinates ``[B, Q, 3]``, the joints' cues ``[B, J, 4]``, and the maps."""
        maps = self.head(finest)
        with torch.autocast(finest.device.type, enabled=False):
            logits, depths = maps.detach().chunk(2, 1)
            peaks = heatmap_peaks(logits, DEPTH_UNIT * depths).to(template.nodes)
            return self._posed(peaks, template), self.named @ peaks, maps

    def step(
        self,
        index: int,
        layer: Callable[[Tensor], tuple[Tensor, Tensor]],
        x: Tensor,
        nodes: Tensor,
        cues: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Runs a decoder layer on ``x`` and the cues. The joints carry the vertices along."""
        count, sure = cues.shape[1], cues[..., 3:]
        pull = sure * (cues[..., :3] - nodes[:, :count]).clamp(-_MOST_PULL, _MOST_PULL)
        told = nn.functional.pad(
            torch.cat([8 * pull / _MOST_PULL, sure], -1), (0, 0, 0, len(self.follows))
        )
        x, moves = layer(x + self.embed[index](torch.cat([centred(nodes), told], -1)))
        with torch.autocast(x.device.type, enabled=False):
            joints = _JOINT_STEP * moves[:, :count] + self.trust[index] * pull
            return x, torch.cat(
                [joints, self.follows @ joints + _VERTEX_STEP * moves[:, count:]], 1
            )
