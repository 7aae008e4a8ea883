"""The pose machine's targets."""

import torch

from meshgraph.datasets import CocoPeople
from meshgraph.datasets.detection.coco_people import People
from meshgraph.training.tasks.detection import target_maps


def test_unlabelled_people_are_masked_out():
    # A person with only a nose, in row 2 and column 1; one with only a box; and padding.
    keypoints = torch.zeros(1, 3, 17, 3)
    keypoints[0, 0, 0] = torch.tensor([1.5 / 16, 2.5 / 16, 2])
    boxes = torch.tensor([[[0, 0, 1, 1], [0, 0, 0.5, 0.25], [0, 0, 0, 0]]])

    targets = target_maps(People(None, keypoints, boxes), CocoPeople.skeleton, cells=16)
    maps = targets.maps[0]
    mask = targets.mask[0]
    assert maps[0, 2, 1] == 1
    assert not maps[1:].any()
    assert mask[2, 1]  # the nose counts, though it lies in the unlabelled box
    assert not mask[:4, 4:8].any()
    assert mask[4:].all()
    assert mask[:, 8:].all()
