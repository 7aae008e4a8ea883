"""Random views of whole photos."""

import torch

from meshgraph.datasets import CocoPeople


def test_views_repeat_and_mirroring_swaps_the_sides(coco):
    data = CocoPeople(coco, size=64, person=(40, 50))
    batch = data.batch(1, 2, 24)
    assert all(map(torch.equal, batch, data.batch(1, 2, 24)))

    # The walker faces the camera a little, so their left shoulder stays to the picture's right.
    walker = dict(zip(data.skeleton.names, batch.keypoints[:, 0, :, :2].unbind(1), strict=True))
    across = walker["left_shoulder"] - walker["right_shoulder"]
    shoulders = (walker["left_shoulder"] + walker["right_shoulder"]) / 2
    hips = (walker["left_hip"] + walker["right_hip"]) / 2
    handedness = torch.linalg.det(torch.stack([across, hips - shoulders], 1))
    assert (handedness > 0).all()
