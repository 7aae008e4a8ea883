"""The losses of DeFormer's section 4.4, each over the samples that have its label."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.coco import COCO17
from meshgraph.datasets.recovery.bodies import Bodies
from meshgraph.models import DeFormer
from meshgraph.models.deformer import Meshes
from meshgraph.models.deformer.lifted_start import DEPTH_UNIT
from meshgraph.models.deformer.template import Template
from meshgraph.training.metrics import pa_mpjpe
from meshgraph.training.tasks.mesh_targets import (
    ImageLabels,
    image_labels,
    is_labelled,
    true_heatmaps,
    true_joints,
)

_ANCHOR_DEPTH_WEIGHT = 0.25
_ANCHOR_EDGE_WEIGHT = 2

# A term's weight has the term's name in a config, except for these.
_CONFIG_KEYS = {
    "regressed_joints": "regressed",
    "keypoints_2d": "flat",
    "pa_mpjpe": "aligned",
    "peak_cross_entropy": "peaks",
}


@dataclass
class MeshLosses:
    """DeFormer's loss terms, which are L1 unless they say otherwise.

    Those in image space are means over the layers. The terms up to ``laplacian`` are the paper's.
    Those from ``anchor`` on are 0 unless the model has ``start="lifted"``.
    """

    vertices: Tensor | float = 0.0
    """The error of each layer's coarse mesh in image space, plus the final mesh's in metres."""
    joints: Tensor | float = 0.0
    """Likewise, of the joints that are queries."""
    regressed_joints: Tensor | float = 0.0
    """Likewise, of the joints that are regressed from the mesh."""
    keypoints_2d: Tensor | float = 0.0
    """The error of the joints and the mesh's keypoints in 2D."""
    laplacian: Tensor | float = 0.0
    """The error of the coarse mesh's cotangent Laplacian."""
    edges: Tensor | float = 0.0
    """The error of the coarse mesh's edge lengths."""
    anchor: Tensor | float = 0.0
    """For samples without 3D labels: how far depth and local shape move from the lifted body."""
    pa_mpjpe: Tensor | float = 0.0
    """The PA-MPJPE of the regressed joints."""
    heatmaps: Tensor | float = 0.0
    """The binary cross-entropy of each cell."""
    peak_cross_entropy: Tensor | float = 0.0
    """The cross-entropy over a heatmap's cells."""
    depths: Tensor | float = 0.0
    """The error of the depth maps, around each keypoint."""

    @classmethod
    def names(cls) -> list[str]:
        """The keys of the terms' weights in a config."""
        return [_CONFIG_KEYS.get(field.name, field.name) for field in fields(cls)]

    def weighted_sum(self, weights: Mapping[str, float]) -> Tensor:
        """A term without a weight is multiplied by 0, so its parameters still get gradients."""
        terms = zip(self.names(), vars(self).values(), strict=True)
        return cast(Tensor, sum(weights.get(key, 0.0) * term for key, term in terms))


class _Layer(NamedTuple):
    """One decoder layer's result, in image space."""

    joints: Tensor
    vertices: Tensor
    edge_lengths: Tensor
    share: float
    """Its weight in the mean over the layers."""

    def l1(self, difference: Tensor, mask: Tensor) -> Tensor:
        """This layer's share of :func:`masked_l1`."""
        return self.share * masked_l1(difference, mask)


def masked_l1(difference: Tensor, mask: Tensor) -> Tensor:
    """The mean L1 norm of ``[B, M, C]`` where ``mask`` ``[B, M]`` or ``[B, 1]`` is set; else 0."""
    mask = mask.to(difference.dtype).expand(difference.shape[:2])
    return (difference.abs().sum(-1) * mask).sum() / mask.sum().clamp(min=1)


def laplacian(vertices: Tensor, template: Template) -> Tensor:
    """The template's cotangent Laplacian of ``[B, n, 3]``."""
    source, target = template.laplacian_index
    rows = vertices.transpose(0, 1).flatten(1)  # [n, 3 B]
    messages = rows[source] * template.laplacian_weight[:, None]
    summed = torch.zeros_like(rows).index_add(0, target, messages)
    return summed.unflatten(1, (-1, 3)).transpose(0, 1)


def _add_layer_terms(
    losses: MeshLosses, layer: _Layer, labels: ImageLabels, template: Template
) -> None:
    losses.vertices += layer.l1(layer.vertices - labels.vertices, labels.has_vertices)
    losses.joints += layer.l1(layer.joints - labels.joints, labels.has_joints)
    regressed = template.coarse_regressor @ layer.vertices
    losses.regressed_joints += layer.l1(regressed - labels.joints, labels.has_joints)

    losses.keypoints_2d += layer.l1(layer.joints[..., :2] - labels.joints_2d, labels.has_joints_2d)
    keypoints = template.coarse_keypoints @ layer.vertices
    losses.keypoints_2d += layer.l1(keypoints[..., :2] - labels.keypoints, labels.has_keypoints)

    laplacian_errors = laplacian(layer.vertices - labels.vertices, template)
    losses.laplacian += layer.l1(laplacian_errors, labels.has_vertices)
    length_errors = layer.edge_lengths - labels.edge_lengths
    losses.edges += layer.l1(length_errors.unsqueeze(-1), labels.has_vertices)


def _add_anchor_term(
    losses: MeshLosses, layer: _Layer, lifted: Tensor, unlabelled: Tensor, template: Template
) -> None:
    """Compares the layer with the ``lifted`` vertices, in the samples ``unlabelled`` ``[B, 1]``."""
    depth_changes = (layer.vertices - lifted)[..., 2:]
    losses.anchor += layer.l1(_ANCHOR_DEPTH_WEIGHT * depth_changes, unlabelled)
    losses.anchor += layer.l1(laplacian(layer.vertices - lifted, template), unlabelled)
    length_changes = (layer.edge_lengths - template.edge_lengths(lifted)).unsqueeze(-1)
    losses.anchor += layer.l1(_ANCHOR_EDGE_WEIGHT * length_changes, unlabelled)


def _add_pa_mpjpe_term(
    losses: MeshLosses, layer: _Layer, joints_3d: Tensor, template: Template
) -> None:
    fully_labelled = is_labelled(joints_3d).all(1)
    if fully_labelled.any():
        regressed = template.coarse_regressor @ layer.vertices[fully_labelled]
        errors = pa_mpjpe(regressed, joints_3d[fully_labelled, :, :3])
        losses.pa_mpjpe += layer.share * errors.mean()


def _add_final_terms(
    losses: MeshLosses, model: DeFormer, result: Meshes, batch: Bodies, joints_3d: Tensor
) -> None:
    """The errors of the finished mesh and joints, in metres."""
    joints, _ = model.template.split(result.nodes[-1])
    root = joints[:, model.hips].mean(1, keepdim=True)
    joints = (joints - root) * result.scale[:, None, None]

    true_positions = joints_3d[..., :3]
    has_joints = is_labelled(joints_3d)
    losses.vertices += masked_l1(result.vertices - batch.vertices, batch.has_mesh[:, None])
    losses.joints += masked_l1(joints - true_positions, has_joints)
    losses.regressed_joints += masked_l1(result.joints - true_positions, has_joints)


def _add_map_terms(losses: MeshLosses, maps: Tensor, batch: Bodies) -> None:
    """The errors of ``maps`` ``[B, 34, h, w]``: the keypoints' logits, then their depths."""
    logits, depths = maps.float().chunk(2, 1)
    height, width = maps.shape[2:]
    targets = true_heatmaps(batch, height, width).to(maps.device)

    distributions = functional.normalize(targets.flatten(2), p=1, dim=-1)
    cross_entropy = -(distributions * logits.flatten(2).log_softmax(-1)).sum(-1, keepdim=True)
    is_in_crop = targets.amax((2, 3)) > 0.5
    losses.heatmaps = functional.binary_cross_entropy_with_logits(logits, targets)
    # Cross-entropy is never negative, so masked_l1 is its masked mean.
    losses.peak_cross_entropy = masked_l1(cross_entropy, is_in_crop)

    joints = batch.joints[:, : len(COCO17)]
    scale, _translation = batch.camera.split([1, 2], dim=1)
    true_depths = (joints[..., 2] * scale)[..., None, None]
    has_depth = is_labelled(joints) & (scale > 0)
    weights = targets * has_depth[..., None, None]
    depth_errors = (DEPTH_UNIT * depths - true_depths).abs()
    losses.depths = (depth_errors * weights).sum() / weights.sum().clamp(min=1)


def mesh_losses(model: DeFormer, result: Meshes, batch: Bodies) -> MeshLosses:
    """The unweighted terms for the ``result`` that ``model`` gave on ``batch``."""
    template = model.template
    joint_labels = true_joints(model, batch)
    joints_3d = joint_labels.joints_3d
    labels = image_labels(template, batch, joint_labels)
    starts_lifted = result.heatmaps is not None
    lacks_3d_labels = ~is_labelled(joints_3d).any(1, keepdim=True)
    start_nodes, *layer_nodes = result.nodes
    _, start_vertices = template.split(start_nodes)

    losses = MeshLosses()
    for nodes in layer_nodes:
        joints, vertices = template.split(nodes)
        edge_lengths = template.edge_lengths(vertices)
        layer = _Layer(joints, vertices, edge_lengths, share=1 / len(layer_nodes))
        _add_layer_terms(losses, layer, labels, template)
        if starts_lifted:
            _add_anchor_term(losses, layer, start_vertices, lacks_3d_labels, template)
            _add_pa_mpjpe_term(losses, layer, joints_3d, template)

    _add_final_terms(losses, model, result, batch, joints_3d)
    if result.heatmaps is not None:
        _add_map_terms(losses, result.heatmaps, batch)
    return losses
