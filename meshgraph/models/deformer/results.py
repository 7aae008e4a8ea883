"""What DeFormer's ``forward``, ``decode`` and ``densify`` return."""

from typing import NamedTuple

from torch import Tensor


class Meshes(NamedTuple):
    """``B`` results. Image space runs from 0 to 1 across the crop, with depth to scale."""

    vertices: Tensor
    """``[B, N, 3]``: metres in camera axes, with 0 between the hips."""
    joints: Tensor
    """``[B, J, 3]``, regressed from the vertices."""
    keypoints: Tensor
    """``[B, 17, 2]``: ``coco17`` in image space, and NaN for those that the body lacks."""
    scale: Tensor
    """``[B]``: metres per unit of image space."""
    origin: Tensor
    """``[B, 3]``: ``vertices / scale + origin`` is in image space."""
    nodes: list[Tensor]
    """``[B, J + n, 3]`` in image space: the queries at the start, and after each layer."""
    heatmaps: Tensor | None
    """With ``start="lifted"``, ``[B, 34, h, w]``: logits of keypoints, then their depths."""


class Decoded(NamedTuple):
    """The fields of :class:`Meshes` that the decoder gives."""

    nodes: list[Tensor]
    heatmaps: Tensor | None


class DenseMeshes(NamedTuple):
    """The fields of :class:`Meshes` that follow from one set of nodes."""

    vertices: Tensor
    joints: Tensor
    keypoints: Tensor
    scale: Tensor
    origin: Tensor
