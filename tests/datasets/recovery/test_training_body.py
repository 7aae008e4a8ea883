"""The body that mesh recovery is trained on."""

import numpy as np
import pytest
import torch

from meshgraph.datasets.recovery.training_body import load_body

RIGHT_LEG_FIRST = list(range(17))
LEFT_LEG_FIRST = [0, 4, 5, 6, 1, 2, 3, *range(7, 17)]


@pytest.mark.parametrize("order", [RIGHT_LEG_FIRST, LEFT_LEG_FIRST])
def test_both_versions_of_the_human36m_regressor(body, tmp_path, order):
    rows = body.with_joints("h36m17").regressor.numpy()
    np.save(tmp_path / "rows.npy", rows[order])
    loaded = load_body(regressor=tmp_path / "rows.npy")
    assert torch.equal(loaded.regressor[:12], body.regressor[:12])  # the limbs
