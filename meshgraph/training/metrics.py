"""Pose and mesh errors. Points are ``[..., J, 3]``, and results are per sample, in their units."""

from collections.abc import Sequence

import roma
import torch
from torch import Tensor


def joint_errors(predicted: Tensor, true: Tensor, root: int | Sequence[int]) -> Tensor:
    """Distances ``[..., J]`` after moving both poses' ``root``, or the mean of several joints, to
    0.
    """
    if predicted.shape != true.shape:
        raise ValueError(
            f"the poses must have one shape, got {list(predicted.shape)} and {list(true.shape)}"
        )
    difference = predicted - true
    origin = difference[..., [root] if isinstance(root, int) else list(root), :].mean(
        -2, keepdim=True
    )
    return (difference - origin).norm(dim=-1)


def mpjpe(predicted: Tensor, true: Tensor, root: int | Sequence[int]) -> Tensor:
    """Mean per-joint position error. Papers differ in the root, so it has no default."""
    return joint_errors(predicted, true, root).mean(-1)


def pa_mpjpe(predicted: Tensor, true: Tensor) -> Tensor:
    """MPJPE after the best scale, rotation without reflection, and translation of each sample."""
    rotation, shift, scale = roma.rigid_points_registration(predicted, true, compute_scaling=True)
    aligned = scale[..., None, None] * predicted @ rotation.mT + shift.unsqueeze(-2)
    return (aligned - true).norm(dim=-1).mean(-1)


def mpve(predicted: Tensor, true: Tensor, root_regressor: Tensor) -> Tensor:
    """Mean per-vertex error, with each mesh's own root, ``root_regressor`` ``[N]`` of it, at 0."""
    difference = predicted - true
    return (difference - (root_regressor @ difference).unsqueeze(-2)).norm(dim=-1).mean(-1)


def pck(errors: Tensor, threshold: float = 0.15) -> Tensor:
    """3DPCK: the share of :func:`joint_errors` below ``threshold`` metres."""
    return (errors < threshold).to(errors.dtype).mean(-1)


def auc(errors: Tensor) -> Tensor:
    """The mean of :func:`pck` at 31 thresholds from 0 to 150 mm."""
    return torch.stack([pck(errors, 0.005 * step) for step in range(31)]).mean(0)


def edge_error(predicted: Tensor, true: Tensor, edge_index: Tensor) -> Tensor:
    """The mean error in the lengths of a mesh's edges, which shows spikes and shrunken limbs."""
    lengths = [
        (x.index_select(-2, edge_index[0]) - x.index_select(-2, edge_index[1])).norm(dim=-1)
        for x in (predicted, true)
    ]
    return (lengths[0] - lengths[1]).abs().mean(-1)


def mean_shape(meshes: Tensor) -> Tensor:
    """The mean of ``[B, N, 3]`` after turning each onto the first, so that views do not cancel."""
    centred = meshes - meshes.mean(1, keepdim=True)
    turns = roma.rigid_vectors_registration(centred, centred[:1].expand_as(centred))
    return (centred @ turns.mT).mean(0)
