"""The Euler angles that BVH files hold."""

import itertools

import numpy as np
import pytest
import roma
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from meshgraph.geometry.euler import euler_curves, euler_to_rotmat

ORDERS = ["".join(axes) for axes in itertools.permutations("XYZ")]


@pytest.mark.parametrize("order", ORDERS)
def test_euler_orders_agree_with_scipy(order):
    angles = 3 * torch.randn(20, 3, dtype=torch.float64)
    expected = Rotation.from_euler(order, angles.numpy()).as_matrix()
    np.testing.assert_allclose(euler_to_rotmat(angles, order), expected, atol=1e-12)


@given(axis=st.sampled_from("XYZ"), tilt=st.sampled_from([0.0, 0.02, 0.3]), seed=st.integers(0, 99))
def test_a_sweep_through_gimbal_lock_has_no_jumps(axis, tilt, seed):
    torch.manual_seed(seed)
    two_turns = torch.arange(0, 721.0, 3, dtype=torch.float64).deg2rad()
    sweep = euler_to_rotmat(two_turns[:, None], axis)
    rotations = sweep @ roma.rotvec_to_rotmat(tilt * torch.randn(3, dtype=torch.float64))

    order, angles = euler_curves(rotations)

    torch.testing.assert_close(euler_to_rotmat(angles, order), rotations)
    assert angles.diff(dim=0).abs().max().rad2deg() < 12
