"""Renders without a background."""

import torch

from meshgraph.datasets.synthetic.cutouts import CUTOUTS_PER_FILE, read_cutouts


def test_a_cutouts_joints_lie_on_its_body(cutouts):
    chunk = read_cutouts(cutouts.files[0])
    opacity_nearby = torch.max_pool2d(chunk.images[..., 3].float(), 5, stride=1, padding=2)
    x, y = chunk.keypoints.long().unbind(-1)
    assert opacity_nearby[torch.arange(CUTOUTS_PER_FILE)[:, None], y, x].min() > 0


def test_colours_are_multiplied_by_their_opacity(cutouts):
    colours, opacity = read_cutouts(cutouts.files[0]).images.split([3, 1], dim=-1)
    assert (colours <= opacity).all()
