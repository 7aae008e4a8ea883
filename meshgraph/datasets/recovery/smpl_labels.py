"""The labels that the field's mesh datasets share: 24 joints, and SMPL's parameters."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from meshgraph.datasets.recovery.samples import HIPS, Sample, in_label_order, regressed_joints
from meshgraph.geometry.crops import Crop
from meshgraph.graphs import Body, Skeleton

# The field's 14-joint protocol takes Human3.6M's head, which is joint 18, and not the head's top.
_JOINT_NAMES = (
    *Skeleton.named("lsp14").names[:13],
    *("head_top", "pelvis", "thorax", "spine", "jaw", "head"),
    *("nose", "left_eye", "right_eye", "left_ear", "right_ear"),
)
_SIDE_AT_SCALE_1 = 200  # pixels
_MARGIN = 1.2  # a stored crop's side, in long sides of the person's box
_NUM_BETAS = 10


class SmplLabels(NamedTuple):
    """One person's labels as SPIN and METRO store them. Those that are not known are ``None``."""

    centre: ArrayLike
    """The centre of the person's crop, in pixels."""
    scale: ArrayLike
    """The crop's side, in units of 200 pixels."""
    joints_2d: ArrayLike | None
    """``[24, 3]``: pixels, and above 0 if labelled."""
    joints_3d: ArrayLike | None
    """``[24, 4]``: metres, and above 0 if labelled."""
    pose: ArrayLike | None
    """SMPL's rotation vectors, the root's included."""
    betas: ArrayLike | None
    """SMPL's shape coefficients."""


def smpl_vertices(body: Body, pose: ArrayLike, betas: ArrayLike | None) -> np.ndarray:
    """``[N, 3]`` for rotation vectors, the root's included, and ten shape coefficients."""
    rotations = torch.from_numpy(np.array(pose, np.float32)).reshape(-1, 3)
    if len(rotations) != len(body.rig.skeleton):
        raise ValueError(
            f"the labels turn {len(rotations)} joints and the body has {len(body.rig.skeleton)}; "
            "give the SMPL model with data.smpl=FILE"
        )
    shape = torch.from_numpy(np.array(betas, np.float32)).flatten()[:_NUM_BETAS]
    return body.pose(rotations, shape).vertices.numpy()


def _reordered(joints: ArrayLike, columns: int) -> np.ndarray:
    """``[19, columns]`` from the 24 stored joints."""
    rows = np.asarray(joints).reshape(len(_JOINT_NAMES), columns)
    return in_label_order(rows, _JOINT_NAMES)


def _has_both_hips(joints: np.ndarray) -> bool:
    is_labelled = joints[:, 3]
    return bool(is_labelled[HIPS].all())


def labelled_sample(image: Image.Image, body: Body, labels: SmplLabels) -> Sample:
    """The person in ``image``, with ``body`` as their mesh if the labels have a pose."""
    x, y = np.ravel(labels.centre)
    side = _SIDE_AT_SCALE_1 * float(np.asarray(labels.scale).max()) / _MARGIN
    crop = Crop(float(x), float(y), side)

    unlabelled = np.zeros((len(_JOINT_NAMES), 3))
    keypoints = _reordered(unlabelled if labels.joints_2d is None else labels.joints_2d, columns=3)
    joints = None if labels.joints_3d is None else _reordered(labels.joints_3d, columns=4)
    if labels.pose is None:
        return Sample(image, crop, keypoints, joints)

    vertices = smpl_vertices(body, labels.pose, labels.betas)
    mesh_joints = regressed_joints(body, vertices)
    if joints is None or not _has_both_hips(joints):
        return Sample(image, crop, keypoints, mesh_joints, vertices)

    # The mesh and the measured joints have different origins, and are made to meet at the hips.
    shift = (joints - mesh_joints)[HIPS, :3].mean(0)
    return Sample(image, crop, keypoints, joints, vertices + shift)
