"""Pose and mesh errors. Points are ``[..., J, 3]``, and results are per sample, in their units."""

from collections.abc import Sequence

import roma
import torch
from torch import Tensor

_AUC_THRESHOLDS = [0.005 * step for step in range(31)]  # metres


def joint_errors(predicted: Tensor, true: Tensor, root: int | Sequence[int]) -> Tensor:
    """The distances ``[..., J]`` between two poses' joints, with both poses' roots at 0.

    Args:
        root: A joint, or several whose mean is the root.
    """
    if predicted.shape != true.shape:
        raise ValueError(
            f"the poses must have one shape, got {list(predicted.shape)} and {list(true.shape)}"
        )
    root_joints = [root] if isinstance(root, int) else list(root)
    difference = predicted - true
    root_difference = difference[..., root_joints, :].mean(-2, keepdim=True)
    return (difference - root_difference).norm(dim=-1)


def mpjpe(predicted: Tensor, true: Tensor, root: int | Sequence[int]) -> Tensor:
    """Mean per-joint position error. Papers differ in the root, so it has no default."""
    return joint_errors(predicted, true, root).mean(-1)


def pa_mpjpe(predicted: Tensor, true: Tensor) -> Tensor:
    """MPJPE after the best scale, rotation without reflection, and translation of each sample."""
    rotation, shift, scale = roma.rigid_points_registration(predicted, true, compute_scaling=True)
    aligned = scale[..., None, None] * predicted @ rotation.mT + shift.unsqueeze(-2)
    return (aligned - true).norm(dim=-1).mean(-1)


def mpve(predicted: Tensor, true: Tensor, root_regressor: Tensor) -> Tensor:
    """Mean per-vertex error, with each mesh's own root at 0.

    Args:
        root_regressor: ``[N]``: the weights of the vertices whose blend is the root.
    """
    difference = predicted - true
    root_difference = (root_regressor @ difference).unsqueeze(-2)
    return (difference - root_difference).norm(dim=-1).mean(-1)


def pck(errors: Tensor, threshold: float = 0.15) -> Tensor:
    """3DPCK: the share of :func:`joint_errors` below ``threshold`` metres."""
    return (errors < threshold).to(errors.dtype).mean(-1)


def auc(errors: Tensor) -> Tensor:
    """The mean of :func:`pck` at 31 thresholds from 0 to 150 mm."""
    return torch.stack([pck(errors, threshold) for threshold in _AUC_THRESHOLDS]).mean(0)


def _edge_lengths(vertices: Tensor, edge_index: Tensor) -> Tensor:
    source, target = edge_index
    return (vertices.index_select(-2, source) - vertices.index_select(-2, target)).norm(dim=-1)


def edge_error(predicted: Tensor, true: Tensor, edge_index: Tensor) -> Tensor:
    """The mean error in the lengths of a mesh's edges, which shows spikes and shrunken limbs."""
    difference = _edge_lengths(predicted, edge_index) - _edge_lengths(true, edge_index)
    return difference.abs().mean(-1)


def mean_shape(meshes: Tensor) -> Tensor:
    """The mean of ``[B, N, 3]`` after rotating each onto the first, so that views do not cancel."""
    centred = meshes - meshes.mean(1, keepdim=True)
    rotations = roma.rigid_vectors_registration(centred, centred[:1].expand_as(centred))
    return (centred @ rotations.mT).mean(0)
