"""Renders over a background."""

import numpy as np

from meshgraph.datasets import SyntheticBodies
from meshgraph.datasets.synthetic.backgrounds import random_background


def test_a_render_shows_the_body_at_its_keypoints(body, mocap):
    sample = SyntheticBodies(body, mocap).sample(5, np.random.default_rng(1))
    background = random_background([], np.random.default_rng(1))
    covered = (np.asarray(sample.image) != np.asarray(background)).any(-1)
    x, y = sample.keypoints[:, :2].astype(int).T
    assert covered[y, x].all()
    assert covered.mean() < 0.2
