"""Initial coordinates by way of 2D keypoints: heatmaps, then a lifter, then skinning.

The decoder then starts from a whole, roughly posed body and only has to correct it, which takes
far less training than finding the pose from the template.
"""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshgraph.geometry.cameras import fit_camera, to_image
from meshgraph.graphs import Skeleton
from meshgraph.graphs.reposing import LANDMARKS, repose
from meshgraph.models.deformer.image_space import standardize
from meshgraph.models.deformer.membrane import membrane_weights
from meshgraph.models.deformer.mlp import MLP
from meshgraph.models.deformer.peaks import heatmap_peaks
from meshgraph.models.deformer.template import Template
from meshgraph.models.lifting.lifter import Lifter

DEPTH_UNIT = 0.2
"""The share of the crop's side that a value of 1 in a depth map stands for."""

_INITIAL_HEAD_GAIN = 0.1
_INITIAL_LOGIT = -5  # nearly every cell holds no keypoint

_MIN_CONFIDENCE = 0.15
_MIN_LIMB_JOINTS = 4  # this many of the best limb joints are kept, however low their confidence
_MIN_CAMERA_SCALE = 0.1
_FALLBACK_CAMERA = 0.5  # as scale, x and y, which puts a figure in the middle of an empty crop

_MAX_OFFSET = 0.2  # from a joint to its peak, as a share of the crop's side
_OFFSET_GAIN = 8  # what the largest offset becomes as an input to the network
_CUE_CHANNELS = 7  # coordinates (3), offset to the peak (3) and confidence

# The channels of a peak: x, y, depth and confidence.
_XY = slice(0, 2)
_XYZ = slice(0, 3)
_CONFIDENCE = 3

# The share of a layer's displacements that is applied, since it only has to correct the start.
_JOINT_GAIN = 0.2
_VERTEX_GAIN = 0.02


class Start(NamedTuple):
    """What :class:`LiftedStart` finds in ``B`` crops."""

    nodes: Tensor
    """``[B, Q, 3]``: the queries' initial coordinates in image space."""
    peaks: Tensor
    """``[B, J, 4]``: x, y, depth and confidence of each joint, or zeros if COCO lacks it."""
    heatmaps: Tensor
    """``[B, 34, h, w]``: logits of COCO's keypoints, then their depths."""


def _offsets_to_peaks(nodes: Tensor, peaks: Tensor) -> Tensor:
    """``[B, J, 3]``: the offset from each joint to its peak, clamped, times the confidence."""
    num_joints = peaks.shape[1]
    offsets = peaks[..., _XYZ] - nodes[:, :num_joints]
    confidence = peaks[..., _CONFIDENCE:]
    return confidence * offsets.clamp(-_MAX_OFFSET, _MAX_OFFSET)


class LiftedStart(nn.Module):
    """Predicts maps of COCO's keypoints and their depths, and poses the template to the keypoints.

    The peaks of the maps also guide every decoder layer: :meth:`add_cues` comes before a layer, and
    :meth:`move_with_joints` after it.

    Args:
        channels: The decoder's width.
        layers: The number of decoder layers.
        lifter: A trained one, which is copied and frozen; or the arguments of a new one.
        skeleton: The joints that are queries.
    """

    vertices_from_joints: Tensor
    """``[n, J]``: interpolates the joints' displacements to the vertices."""
    joints_from_keypoints: Tensor
    """``[J, 17]``: 1 where a joint and a keypoint have the same name."""

    def __init__(
        self,
        channels: int,
        layers: int,
        lifter: Lifter | Mapping[str, Any],
        template: Template,
        skeleton: Skeleton,
    ) -> None:
        super().__init__()
        self.lifter = copy.deepcopy(lifter) if isinstance(lifter, Lifter) else Lifter(**lifter)
        if self.lifter.encoding != "robust" or self.lifter.skeleton != LANDMARKS:
            raise ValueError("the lifter must have the encoding 'robust' and the skeleton h36m17")
        self.lifter.requires_grad_(False)
        self.lifter.eval()

        keypoint_names = self.lifter.inputs.names
        self._limb_landmarks = [
            LANDMARKS.index(keypoint_names[i]) for i in self.lifter.limb_joint_indices
        ]
        same_name = torch.zeros(len(skeleton), len(keypoint_names), dtype=torch.float32)
        for joint, name in enumerate(skeleton.names):
            if name in keypoint_names:
                same_name[joint, keypoint_names.index(name)] = 1
        self.register_buffer("vertices_from_joints", membrane_weights(template), persistent=False)
        self.register_buffer("joints_from_keypoints", same_name, persistent=False)

        self.head = nn.Conv2d(channels, 2 * len(keypoint_names), kernel_size=1)
        assert self.head.bias is not None
        with torch.no_grad():
            self.head.weight.mul_(_INITIAL_HEAD_GAIN)
            self.head.bias.zero_()
            self.head.bias[: len(keypoint_names)] = _INITIAL_LOGIT

        self.embed = nn.ModuleList(MLP(_CUE_CHANNELS, channels, channels) for _ in range(layers))
        # For each layer and axis, the share of the offset to its peak by which a joint moves.
        self.trust = nn.Parameter(torch.zeros(layers, 3))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.lifter.eval()
        return self

    def forward(self, finest_map: Tensor, template: Template) -> Start:
        """From the pyramid's first map ``[B, D, h, w]``. Only the heatmaps have a gradient."""
        heatmaps = self.head(finest_map)
        with torch.autocast(finest_map.device.type, enabled=False):
            logits, depths = heatmaps.detach().chunk(2, 1)
            peaks = heatmap_peaks(logits, DEPTH_UNIT * depths).to(template.nodes)
            nodes = self._pose_template(peaks, template)
            return Start(nodes, self.joints_from_keypoints @ peaks, heatmaps)

    def add_cues(self, layer: int, x: Tensor, nodes: Tensor, peaks: Tensor) -> Tensor:
        """Adds to ``x`` ``[B, Q, D]`` an embedding of each query's position and peak offset."""
        confidence = peaks[..., _CONFIDENCE:]
        scaled_offsets = _OFFSET_GAIN * _offsets_to_peaks(nodes, peaks) / _MAX_OFFSET
        joint_cues = torch.cat([scaled_offsets, confidence], -1)
        num_vertices = len(self.vertices_from_joints)
        cues = functional.pad(joint_cues, (0, 0, 0, num_vertices))  # vertices have no peaks
        return x + self.embed[layer](torch.cat([standardize(nodes), cues], -1))

    def move_with_joints(
        self, layer: int, displacements: Tensor, nodes: Tensor, peaks: Tensor
    ) -> Tensor:
        """Changes a layer's displacements ``[B, Q, 3]`` so that joints carry the vertices along."""
        num_joints = peaks.shape[1]
        with torch.autocast(displacements.device.type, enabled=False):
            predicted = _JOINT_GAIN * displacements[:, :num_joints]
            joints = predicted + self.trust[layer] * _offsets_to_peaks(nodes, peaks)
            carried = self.vertices_from_joints @ joints
            vertices = carried + _VERTEX_GAIN * displacements[:, num_joints:]
            return torch.cat([joints, vertices], 1)

    def _zero_low_confidence(self, confidence: Tensor) -> Tensor:
        """``[B, 17]``, with 0 for each keypoint that the lifter should take as missing."""
        top_confidences = (
            confidence[:, self.lifter.limb_joint_indices].topk(_MIN_LIMB_JOINTS).values
        )
        lowest_kept = top_confidences[:, -1:]
        threshold = lowest_kept.clamp(max=_MIN_CONFIDENCE)
        return confidence * (confidence >= threshold)

    @torch.no_grad()
    def _pose_template(self, peaks: Tensor, template: Template) -> Tensor:
        """From the keypoints' peaks ``[B, 17, 4]`` to the queries in image space ``[B, Q, 3]``."""
        joints_2d = peaks[..., _XY]
        confidence = self._zero_low_confidence(peaks[..., _CONFIDENCE])
        joints_3d = self.lifter(torch.cat([joints_2d, confidence[..., None]], -1))

        limbs = self.lifter.limb_joint_indices
        limbs_3d = joints_3d[:, self._limb_landmarks]
        camera = fit_camera(limbs_3d, joints_2d[:, limbs], confidence[:, limbs])
        scale = camera[:, :1]
        camera = camera.where(scale > _MIN_CAMERA_SCALE, _FALLBACK_CAMERA)

        posed = repose(template.nodes, template.node_parts, template.rest_landmarks(), joints_3d)
        return to_image(posed, camera)
