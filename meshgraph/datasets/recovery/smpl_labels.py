"""What the field's mesh datasets share: 24 joints, and SMPL parameters."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from meshgraph.datasets.recovery.bodies import Sample, by_name, joints_of
from meshgraph.geometry.crops import Crop
from meshgraph.graphs import Body, Skeleton

# The field's 14-joint protocol takes Human3.6M's head, which is joint 18, and not the head's top.
J24 = (
    *Skeleton.named("lsp14").names[:13],
    *("head_top", "pelvis", "thorax", "spine", "jaw", "head"),
    *("nose", "left_eye", "right_eye", "left_ear", "right_ear"),
)
_SIDE = 200  # pixels for a scale of 1
_MARGIN = 1.2  # which those crops already have around the person


def smpl_vertices(body: Body, pose: Any, betas: Any) -> np.ndarray:
    """``[N, 3]`` for rotation vectors, the root's included, and ten shape coefficients."""
    rotations = torch.as_tensor(np.array(pose, np.float32)).reshape(-1, 3)
    if len(rotations) != len(body.rig.skeleton):
        raise ValueError(
            f"the labels turn {len(rotations)} joints and the body has {len(body.rig.skeleton)}; "
            "give the SMPL model with data.smpl=FILE"
        )
    return body.pose(
        rotations, torch.as_tensor(np.array(betas, np.float32)).flatten()[:10]
    ).vertices.numpy()


def labelled_sample(
    image: Image.Image,
    body: Body,
    centre: Any,
    scale: Any,
    flat: Any,
    solid: Any,
    pose: Any,
    betas: Any,
) -> Sample:
    """From 24 joints in 2D and 3D and SMPL's parameters, any of which may be ``None``."""
    x, y = np.ravel(centre)
    crop = Crop(float(x), float(y), _SIDE * float(np.max(scale)) / _MARGIN)
    keypoints = by_name(np.reshape(np.zeros(72) if flat is None else flat, (24, 3)), J24)
    joints = None if solid is None else by_name(np.reshape(solid, (24, 4)), J24)
    if pose is None:
        return Sample(image, crop, keypoints, joints)
    vertices = smpl_vertices(body, pose, betas)
    own = joints_of(body, vertices)
    if joints is None or not joints[11:13, 3].all():
        return Sample(image, crop, keypoints, own, vertices)
    # The mesh and the measured joints have different origins, and meet between the hips.
    return Sample(image, crop, keypoints, joints, vertices + (joints - own)[11:13, :3].mean(0))
