"""Small DeFormers, and a batch that has every label."""

import torch

from meshgraph.datasets.recovery.bodies import Bodies
from meshgraph.datasets.recovery.samples import LABELS
from meshgraph.geometry.cameras import to_image
from meshgraph.models import DeFormer

TINY_BACKBONE = {"name": "test_resnet", "levels": [1, 2, 3, 4]}
TINY_MODEL = {
    "vertices": 110,
    "backbone": TINY_BACKBONE,
    "channels": 16,
    "heads": 2,
    "layers": 2,
    "feedforward": 16,
}
HIPS = slice(2, 4)  # in lsp14


def build(body, **options):
    return DeFormer(body, **(TINY_MODEL | options))


def labelled(body, count=2):
    """Random images, labelled with the body at rest and facing the camera."""
    centred = body.vertices - body.joints[HIPS].mean(0)
    in_camera_axes = centred * torch.tensor([1.0, -1, -1])
    vertices = in_camera_axes.repeat(count, 1, 1)

    joint_rows = dict(zip(body.skeleton.names, body.regressor, strict=True))
    rows = body.rig.keypoints | joint_rows
    joints_3d = torch.stack([rows[name] for name in LABELS.names]) @ vertices
    camera = torch.tensor([0.45, 0.5, 0.5]).repeat(count, 1)
    joints_2d = to_image(joints_3d, camera)[..., :2]

    is_labelled = torch.ones(count, len(LABELS), 1)
    return Bodies(
        images=torch.rand(count, 3, 64, 64),
        keypoints=torch.cat([joints_2d, is_labelled], -1),
        joints=torch.cat([joints_3d, is_labelled], -1),
        vertices=vertices,
        has_mesh=torch.ones(count, dtype=bool),
        camera=camera,
        box_side=torch.ones(count),
    )
