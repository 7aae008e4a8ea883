"""Reading keypoints from heatmaps."""

import torch

from meshgraph.models.deformer.peaks import heatmap_peaks


def test_heatmap_peaks_are_finer_than_cells():
    height = 32
    width = 24
    true_x = 10.3
    true_y = 20.9
    dx = torch.arange(width) + 0.5 - true_x
    dy = torch.arange(height)[:, None] + 0.5 - true_y
    heatmap = 0.9 * torch.exp(-(dx.square() + dy.square()) / 2)
    logits = heatmap.logit(1e-9).view(1, 1, height, width)
    column_as_depth = torch.arange(width).float()

    x, y, depth, _ = heatmap_peaks(logits, column_as_depth)[0, 0]
    assert abs(x * width - true_x) < 0.08
    assert abs(y * height - true_y) < 0.08
    assert abs(depth - (true_x - 0.5)) < 0.08
