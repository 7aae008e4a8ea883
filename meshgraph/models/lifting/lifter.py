"""A network that lifts 2D keypoints to 3D joints, together with its input encoding."""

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

_KEYPOINT_CHANNELS = 3  # of the robust encoding: x, y, and whether the joint is missing
_CONTEXT_CHANNELS = 29  # with a node's own keypoint, that makes 32
_MAX_COORDINATE = 8  # in radii of the pose; it bounds a stray keypoint
_ROBUST_UNITS_PER_METRE = 8  # so that the untrained network's output is spread like a body


def _with_mirror_edges(skeleton: Skeleton) -> Data:
    """The skeleton's graph, in which each joint is also joined to its counterpart."""
    mirror_edges = torch.stack([torch.tensor(skeleton.mirrored), torch.arange(len(skeleton))])
    edge_index = torch.cat([skeleton.edge_index, mirror_edges], 1)
    return Data(edge_index=edge_index, num_nodes=len(skeleton))


def _matching_joints(nodes: Skeleton, keypoints: Skeleton) -> Tensor:
    """``[len(nodes), len(keypoints)]``: 1 where the two have the same name, and otherwise 0."""
    rows = []
    for node in nodes.names:
        rows.append([node == keypoint for keypoint in keypoints.names])
    return torch.tensor(rows).float()


def _centre_and_scale(points: Tensor, visible: Tensor, limb_joints: list[int]) -> Tensor:
    """Gives the visible limb joints a mean of 0 and a root-mean-square radius of 1.

    Args:
        points: ``[B, J, 2]``. Those that are not visible come out as 0.
        visible: ``[B, J, 1]``, a mask.
    """
    limbs = torch.tensor(limb_joints, device=points.device)
    limb_visible = visible.index_select(1, limbs)
    weights = limb_visible / limb_visible.sum(1, keepdim=True).clamp(min=1)

    # First shift one of the points to the origin. That is exact, so the mean below loses no
    # precision to large coordinates.
    first_visible = weights.argmax(1, keepdim=True)
    points = points - points.index_select(1, limbs).take_along_dim(first_visible, 1)

    centre = (points.index_select(1, limbs) * weights).sum(1, keepdim=True)
    points = (points - centre) * visible
    squares = points.index_select(1, limbs).square()
    radius = (squares * weights).sum((1, 2), keepdim=True).sqrt()
    return points / radius.clamp(min=1e-30)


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
        context: For ``"robust"``, ``(width, number of blocks)`` of an MLP through which the nodes
            see the whole pose. Without it they see the keypoints themselves.
        **options: For the network.
    """

    keypoint_of_node: Tensor
    one_hot_nodes: Tensor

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
        if context and encoding != "robust":
            raise ValueError(f"the encoding {encoding!r} takes no context; set it to null")

        self.config: dict[str, Any] = {
            "network": network,
            "skeleton": skeleton,
            "encoding": encoding,
            **options,
        }
        self.encoding = encoding
        self.skeleton = Skeleton.named(skeleton)
        self.inputs = Skeleton.named("coco17") if encoding == "robust" else self.skeleton
        self.limb_joint_indices = [self.inputs.index(name) for name in LIMB_JOINTS]
        self.root = self.skeleton.index("pelvis")

        num_nodes = len(self.skeleton)
        pose_channels = _KEYPOINT_CHANNELS * len(self.inputs)
        self.context: PoseContext | None = None
        if context:
            self.config["context"] = list(context)
            channels, blocks = context
            self.context = PoseContext(
                pose_channels, channels, blocks, num_nodes, out_channels=_CONTEXT_CHANNELS
            )

        graph: Skeleton | Data = self.skeleton
        in_channels = 2
        if encoding == "robust":
            matching = _matching_joints(self.skeleton, self.inputs)
            self.register_buffer("keypoint_of_node", matching, persistent=False)
            self.register_buffer("one_hot_nodes", torch.eye(num_nodes), persistent=False)
            context_channels = _CONTEXT_CHANNELS if context else pose_channels + num_nodes
            in_channels = _KEYPOINT_CHANNELS + context_channels
            if network != "mlp":
                graph = _with_mirror_edges(self.skeleton)
        self.net = NETWORKS[network](graph, in_channels=in_channels, **options)

    def _robust_features(self, points: Tensor, missing: Tensor) -> Tensor:
        """``[B, len(skeleton), C]``: each node's own keypoint, and its view of the whole pose."""
        keypoints = torch.cat([points, missing.to(points.dtype)], -1)
        own = torch.einsum("nj,bjc->bnc", self.keypoint_of_node, keypoints).to(points.dtype)
        pose = keypoints.flatten(1)
        if self.context is not None:
            return torch.cat([own, self.context(pose)], -1)

        shared = pose.unsqueeze(1).expand(-1, len(self.skeleton), -1)
        one_hot = self.one_hot_nodes.expand(len(pose), -1, -1)
        # A node's own keypoint is given more weight than the whole pose.
        return torch.cat([2 * own, shared / 2, one_hot], -1)

    def encode(self, keypoints: Tensor) -> Tensor:
        """The network's input. A joint whose confidence is 0, or that has a NaN, is missing."""
        dtype = next(self.parameters()).dtype
        xy, confidence = keypoints[..., :2], keypoints[..., 2:]
        visible = (confidence > 0) & keypoints.isfinite().all(-1, keepdim=True)
        points = xy.where(visible, 0)
        if self.encoding == "frame":
            return points.to(dtype)

        points = _centre_and_scale(points, visible, self.limb_joint_indices)
        if self.encoding == "person":
            return points.to(dtype)

        points = points.clamp(-_MAX_COORDINATE, _MAX_COORDINATE).to(dtype)
        return self._robust_features(points, missing=~visible)

    def forward(self, keypoints: Tensor) -> Tensor:
        joints_3d = self.net(self.encode(keypoints))
        joints_3d = joints_3d.to(accumulator_dtype(joints_3d.dtype))
        if self.encoding == "robust":
            joints_3d = joints_3d / _ROBUST_UNITS_PER_METRE
        return joints_3d - joints_3d[:, self.root : self.root + 1]
