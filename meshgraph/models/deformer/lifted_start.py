"""Initial coordinates from the other paper's pipeline: heatmaps, then the lifter, then skinning.

The decoder then starts from a whole, roughly posed body and only has to correct it, which takes
far less training than finding the pose from the template.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from meshgraph.geometry.cameras import fit_camera, to_image
from meshgraph.graphs.reposing import LANDMARKS, repose
from meshgraph.models.deformer.template import Template
from meshgraph.models.lifter import Lifter

_SEEN, _FEWEST = 0.15, 4  # a peak's least height; the best limb joints count however low they are


def heatmap_peaks(logits: Tensor) -> Tensor:
    """``[B, J, h, w] -> [B, J, 3]``: each map's top, from 0 to 1 across it, and its height."""
    heat, (height, width) = logits.float().sigmoid(), logits.shape[2:]
    top, place = heat.flatten(2).max(-1, keepdim=True)
    rows, columns = (torch.arange(n, device=heat.device) for n in (height, width))
    near = ((rows - place // width).abs() <= 2)[..., None] & ((columns - place % width).abs() <= 2)[
        ..., None, :
    ]
    share = (heat - top[..., None] / 3).clamp(min=0) * near
    share = share / share.sum((2, 3), keepdim=True).clamp(min=1e-30)
    x, y = (
        (share.sum(2) * (columns + 0.5)).sum(-1) / width,
        (share.sum(3) * (rows + 0.5)).sum(-1) / height,
    )
    return torch.stack([x, y, top[..., 0]], -1)


class LiftedStart(nn.Module):
    """Reads heatmaps of COCO's keypoints from the finest map, and poses the template to them.

    Args:
        lifter: A trained one, which is copied and stays as it is; or the arguments of a new one.
    """

    def __init__(self, channels: int, lifter: Lifter | Mapping[str, Any]) -> None:
        super().__init__()
        self.lifter = copy.deepcopy(lifter) if isinstance(lifter, Lifter) else Lifter(**lifter)
        if self.lifter.encoding != "robust" or self.lifter.skeleton != LANDMARKS:
            raise ValueError("the lifter must have the encoding 'robust' and the skeleton h36m17")
        self.lifter.requires_grad_(False).eval()
        self.head = nn.Conv2d(channels, len(self.lifter.inputs), 1)
        self.head.weight.detach().mul_(0.1)
        nn.init.constant_(self.head.bias, -5)  # type: ignore[arg-type]
        self._limbs = [
            LANDMARKS.index(self.lifter.inputs.names[joint]) for joint in self.lifter.limbs
        ]

    def train(self, mode: bool = True) -> "LiftedStart":
        super().train(mode).lifter.eval()
        return self

    @torch.no_grad()
    def _posed(self, logits: Tensor, template: Template) -> Tensor:
        peaks, limbs = heatmap_peaks(logits).to(template.nodes), self.lifter.limbs
        least = peaks[:, limbs, 2].topk(_FEWEST).values[:, -1:].clamp(max=_SEEN)
        peaks[..., 2] *= peaks[..., 2] >= least
        joints = self.lifter(peaks)
        camera = fit_camera(joints[:, self._limbs], peaks[:, limbs], peaks[:, limbs, 2])
        camera = torch.where(
            camera[:, :1] > 0.1, camera, 0.5
        )  # an empty crop gets a centred figure
        rest = template.landmarks @ template.split(template.nodes)[1]
        return to_image(repose(template.nodes, template.node_parts, rest, joints), camera)

    def forward(self, finest: Tensor, template: Template) -> tuple[Tensor, Tensor]:
        """The queries' coordinates ``[B, Q, 3]``, and the heatmaps' logits ``[B, 17, h, w]``."""
        logits = self.head(finest)
        with torch.autocast(finest.device.type, enabled=False):
            return self._posed(logits, template), logits
