"""The masks that drop attention weights."""

import pytest
import torch

from meshgraph.ops.dropout import keep_mask


def test_dropout_masks_are_fair_and_independent():
    like = torch.zeros(1)
    keep, keep_scale = keep_mask(like, (400, 500), p=0.25)
    assert keep_scale == pytest.approx(4 / 3)
    assert keep.float().mean() == pytest.approx(0.75, abs=0.005)

    next_keep, _ = keep_mask(like, keep.shape, p=0.25)
    neighbouring_rows = (keep[1:], keep[:-1])
    neighbouring_columns = (keep[:, 1:], keep[:, :-1])
    for first, second in (neighbouring_rows, neighbouring_columns, (keep, next_keep)):
        assert (first & second).float().mean() == pytest.approx(0.75**2, abs=0.005)
