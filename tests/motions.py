"""Motions that the tests make from the bundled body."""

import functools

import torch

from examples.lift_keypoints import walking_keypoints
from meshgraph.graphs import Skeleton
from meshgraph.io import write_bvh
from meshgraph.pipelines.rotation_fitting import fit_animation

COCO = Skeleton.named("coco17")
H36M = Skeleton.named("h36m17")

_CAMERA_DISTANCE = 5  # metres
_FOCAL_LENGTH = 1000  # pixels
_IMAGE_CENTRE = 600


@functools.cache
def _walk():
    return walking_keypoints().double()


def walk(layout="h36m17"):
    """``[90, J, 3]`` in metres, Y up. Joints that COCO lacks and that cannot be derived are NaN."""
    return COCO.convert(_walk(), layout)


def filmed(layout="coco17", shift=(0, 0, 0)):
    """The walk's keypoints ``[90, J, 3]`` with confidence, as a NumPy array."""
    in_world = _walk() + torch.tensor(shift)
    in_camera = in_world * torch.tensor([1, -1, -1]) + torch.tensor([0, 0, _CAMERA_DISTANCE])
    pixels = _FOCAL_LENGTH * in_camera[..., :2] / in_camera[..., 2:] + _IMAGE_CENTRE
    keypoints = torch.nn.functional.pad(pixels, (0, 1), value=0.9)
    return COCO.convert(keypoints, layout, confidence=True).nan_to_num().numpy()


def write_bvh_folder(folder, clips=3):
    """Cuts the walk into clips, each in the folder of a subject of its own."""
    for number, joints in enumerate(walk().chunk(clips)):
        write_bvh(folder / f"subject {number}" / "clip.BVH", fit_animation(joints))
    return folder
