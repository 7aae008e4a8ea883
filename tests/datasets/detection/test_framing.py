"""Batches of crops as affine maps."""

import numpy as np
import pytest
import torch

from meshgraph.datasets.detection.framing import Frames
from meshgraph.geometry.crops import Crop


def test_frames_agree_with_crops():
    crop = Crop(30, 40, side=50, angle=0.6, mirrored=True)
    across, down = torch.tensor(crop.side * crop.axes.T).split(1)
    frames = Frames(torch.tensor([[30.0, 40.0]]), across, down)
    pixels = 80 * torch.rand(1, 9, 2, dtype=torch.float64)
    np.testing.assert_allclose(frames.to_crop_coordinates(pixels), crop.inside(pixels.numpy()))
    assert frames.areas.item() == pytest.approx(-2500)
