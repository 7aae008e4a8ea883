"""Random changes to a batch of crops."""

import torch

from meshgraph.datasets.detection import crop_effects
from meshgraph.datasets.detection.draws import Draws

CPU = torch.device("cpu")


def test_blur_smooths_without_moving_anything():
    images = torch.zeros(8, 3, 21, 21)
    images[..., 10, 10] = 1
    blurred = crop_effects.blur(images, Draws(CPU, 0))
    torch.testing.assert_close(blurred, blurred.flip(2, 3))
    torch.testing.assert_close(blurred.sum((2, 3)), torch.ones(8, 3))
    assert blurred.max() < 0.7


def test_a_cover_lies_on_its_centre():
    images = torch.arange(16.0).view(-1, 1, 1, 1).expand(-1, 3, 80, 60)
    centres = torch.tensor([0.25, 0.75]).expand(16, 2)
    covered = crop_effects.occlude(images, centres, chance=1.0, max_radius=0.1, draws=Draws(CPU, 0))
    changed = covered != images
    assert changed[:, 0, 60, 15].sum() > 10
    assert not changed[..., :48, :].any()
    assert not changed[..., 27:].any()
