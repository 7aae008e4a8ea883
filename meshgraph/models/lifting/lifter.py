"""A network that lifts 2D keypoints to 3D joints, together with how it reads them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from meshgraph.graphs import Skeleton
from meshgraph.graphs.layouts import LIMB_JOINTS
from meshgraph.models.lifting.mlp import ResidualMLP
from meshgraph.models.lifting.pose_context import PoseContext
from meshgraph.models.lifting.semgcn import SemGCN
from meshgraph.models.lifting.sgat import SGATNet
from meshgraph.ops.runtime.memory import accumulator_dtype

NETWORKS = {"sgat": SGATNet, "semgcn": SemGCN, "mlp": ResidualMLP}
ENCODINGS = ("frame", "person", "robust")
_CONTEXT = 29  # features for each node, which its own three bring to 32


def _with_mirror_edges(skeleton: Skeleton) -> Data:
    pairs = torch.stack([torch.tensor(skeleton.mirrored), torch.arange(len(skeleton))])
    return Data(edge_index=torch.cat([skeleton.edge_index, pairs], 1), num_nodes=len(skeleton))


class Lifter(nn.Module):
    """Takes keypoints ``[B, len(inputs), 3]`` with confidence, and gives joints ``[B, J, 3]``.

    The joints are in metres and the camera's axes, with the pelvis at 0.

    Args:
        network: ``"sgat"``, ``"semgcn"`` or ``"mlp"``.
        skeleton: The name of the output's layout.
        encoding: How keypoints become features.

            - ``"frame"``: as they are, already scaled to the image, as in the papers.
            - ``"person"``: centred and scaled by the limb joints, so pixels of any image will do.
            - ``"robust"``: the same, but always from ``coco17``, and joints may be missing. Each
              node also sees the whole pose, and is joined to its mirror image.
        context: For ``"robust"``, the width and the blocks of an MLP through which the nodes see
            the whole pose. Without it they see the keypoints themselves.
        **options: For the network.
    """

    own: Tensor
    identity: Tensor

    def __init__(
        self,
        network: str = "sgat",
        skeleton: str = "h36m17",
        encoding: str = "robust",
        context: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if network not in NETWORKS or encoding not in ENCODINGS:
            raise ValueError(
                f"network must be one of {list(NETWORKS)} and encoding of {ENCODINGS}, "
                f"got {network!r} and {encoding!r}"
            )
        self.config: dict[str, Any] = {
            "network": network,
            "skeleton": skeleton,
            "encoding": encoding,
            **options,
        }
        self.skeleton, self.encoding = Skeleton.named(skeleton), encoding
        self.inputs = Skeleton.named("coco17") if encoding == "robust" else self.skeleton
        self.limbs = [self.inputs.index(name) for name in LIMB_JOINTS]
        self.root = self.skeleton.index("pelvis")
        graph, features, self.context = self.skeleton, 2, None
        if context:
            if encoding != "robust":
                raise ValueError(f"the encoding {encoding!r} takes no context; set it to null")
            self.config["context"] = list(context)
            self.context = PoseContext(
                3 * len(self.inputs), context[0], context[1], len(self.skeleton), _CONTEXT
            )
        if encoding == "robust":
            graph = self.skeleton if network == "mlp" else _with_mirror_edges(self.skeleton)
            features = 3 + (_CONTEXT if context else 3 * len(self.inputs) + len(self.skeleton))
            same = [[name == given for given in self.inputs.names] for name in self.skeleton.names]
            self.register_buffer("own", torch.tensor(same).float(), persistent=False)
            self.register_buffer("identity", torch.eye(len(self.skeleton)), persistent=False)
        self.net = NETWORKS[network](graph, in_channels=features, **options)

    def encode(self, keypoints: Tensor) -> Tensor:
        """The network's input. A joint whose confidence is 0, or that has a NaN, is missing."""
        dtype = next(self.parameters()).dtype
        seen = (keypoints[..., 2:] > 0) & keypoints.isfinite().all(-1, keepdim=True)
        points = keypoints[..., :2].where(seen, 0)
        if self.encoding != "frame":
            share = seen[:, self.limbs] / seen[:, self.limbs].sum(1, keepdim=True).clamp(min=1)
            anchor = points[:, self.limbs].take_along_dim(share.argmax(1, keepdim=True), 1)
            # Exact, which keeps far-away coordinates from costing precision.
            points = points - anchor
            points = (points - (points[:, self.limbs] * share).sum(1, keepdim=True)) * seen
            radius = (points[:, self.limbs].square() * share).sum((1, 2), keepdim=True).sqrt()
            points = points / radius.clamp(min=1e-30)
        if self.encoding != "robust":
            return points.to(dtype)
        joints = torch.cat([points.clamp(-8, 8).to(dtype), (~seen).to(dtype)], -1)
        own = torch.einsum("nj,bjc->bnc", self.own, joints).to(dtype)
        if self.context is not None:
            return torch.cat([own, self.context(joints.flatten(1))], -1)
        shared = joints.flatten(1).unsqueeze(1).expand(-1, len(self.skeleton), -1)
        return torch.cat([2 * own, shared / 2, self.identity.expand(len(joints), -1, -1)], -1)

    def forward(self, keypoints: Tensor) -> Tensor:
        joints = self.net(self.encode(keypoints))
        joints = joints.to(accumulator_dtype(joints.dtype))
        if self.encoding == "robust":
            joints = joints / 8  # the untrained network's spread is then a body's
        return joints - joints[:, self.root : self.root + 1]
