"""A batch's labels, in the forms that DeFormer's outputs are compared with."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from meshgraph.datasets.coco import COCO17
from meshgraph.datasets.recovery.bodies import Bodies
from meshgraph.datasets.recovery.samples import LABELS
from meshgraph.geometry.cameras import to_image
from meshgraph.keypoints.part_maps import draw_maps
from meshgraph.models import DeFormer
from meshgraph.models.deformer.template import Template

_PERSON_SHARE = 0.9  # a person's size over the crop's side; it sets the heatmap Gaussians' width


class TrueJoints(NamedTuple):
    """A batch's labels for a model's ``J`` joints. The last column is 1 if known, or else 0."""

    joints_2d: Tensor
    """``[B, J, 3]``."""
    joints_3d: Tensor
    """``[B, J, 4]``."""


class ImageLabels(NamedTuple):
    """What each layer's queries are compared with, in image space."""

    joints: Tensor
    """``[B, J, 3]``."""
    has_joints: Tensor
    """``[B, J]``."""
    vertices: Tensor
    """``[B, n, 3]``: the coarse mesh, whose ``edge_lengths`` are ``[B, E]``."""
    edge_lengths: Tensor
    has_vertices: Tensor
    """``[B, 1]``."""
    joints_2d: Tensor
    """``[B, J, 2]``."""
    has_joints_2d: Tensor
    """``[B, J]``."""
    keypoints: Tensor
    """``[B, 17, 2]``."""
    has_keypoints: Tensor
    """``[B, 17]``."""


def is_labelled(joints_3d: Tensor) -> Tensor:
    """``[B, J]``, from the flag that follows x, y and z."""
    return joints_3d[..., 3] > 0


def true_joints(model: DeFormer, batch: Bodies) -> TrueJoints:
    """The labels of the model's joints. One without a 3D label is regressed from the true mesh."""
    names = model.skeleton.names
    # A joint that LABELS lacks reads row 0, which has_row then sets to zero.
    rows = [LABELS.index(name) if name in LABELS.names else 0 for name in names]
    has_row = batch.joints.new_tensor([name in LABELS.names for name in names]).unsqueeze(1)
    joints_2d = batch.keypoints[:, rows] * has_row
    annotated = batch.joints[:, rows] * has_row

    regressed = functional.pad(model.template.regressor @ batch.vertices, (0, 1), value=1)
    regressed = regressed * batch.has_mesh[:, None, None]
    joints_3d = torch.where(is_labelled(annotated).unsqueeze(-1), annotated, regressed)
    return TrueJoints(joints_2d, joints_3d)


def image_labels(template: Template, batch: Bodies, true: TrueJoints) -> ImageLabels:
    """The labels in image space. A sample without a camera has only its 2D ones."""
    camera_scale = batch.camera[:, :1]
    has_camera = camera_scale > 0
    vertices = to_image(template.down(batch.vertices), batch.camera)
    keypoints = batch.keypoints[:, : len(COCO17)]
    body_has_keypoint = template.keypoints.any(1)
    return ImageLabels(
        joints=to_image(true.joints_3d[..., :3], batch.camera),
        has_joints=is_labelled(true.joints_3d) & has_camera,
        vertices=vertices,
        edge_lengths=template.edge_lengths(vertices),
        has_vertices=batch.has_mesh[:, None] & has_camera,
        joints_2d=true.joints_2d[..., :2],
        has_joints_2d=true.joints_2d[..., 2],
        keypoints=keypoints[..., :2],
        has_keypoints=keypoints[..., 2] * body_has_keypoint,
    )


def true_heatmaps(batch: Bodies, height: int, width: int) -> Tensor:
    """``[B, 17, height, width]`` on the CPU: a Gaussian at each labelled keypoint."""
    keypoints = batch.keypoints[:, : len(COCO17)].cpu() * torch.tensor([width, height, 1])
    sizes = np.array([_PERSON_SHARE * width])
    no_limbs = np.zeros((0, 2), np.int64)
    maps = [draw_maps(person[None], sizes, no_limbs, height, width) for person in keypoints.numpy()]
    return torch.from_numpy(np.stack(maps))
