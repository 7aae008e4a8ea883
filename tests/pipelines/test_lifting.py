"""``meshgraph.lift``, with the bundled lifter and with others."""

import numpy as np
import pytest
import torch

import meshgraph
from meshgraph.graphs.layouts import LAYOUTS
from meshgraph.models import SGATNet
from meshgraph.pipelines.lifter_protocol import PoseLifter
from meshgraph.pipelines.lifting import LIFTER_FILE, load_lifter
from meshgraph.pipelines.motion import lift_track
from meshgraph.weights import load_model
from tests.models.lifting.sgat_pairs import kernel_calls
from tests.motions import H36M, filmed
from tests.pipelines.walk_error import limb_error


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_lifts_a_walk_that_was_never_trained_on(layout):
    joints = meshgraph.lift(filmed(layout), layout)
    assert joints.shape == (90, 17, 3)
    assert not joints[:, H36M.index("pelvis")].any()
    assert limb_error(joints) < 50
    assert (joints[:, H36M.index("head"), 1] < -0.4).all()  # y is down


def test_the_bundled_lifter_is_small():
    assert LIFTER_FILE.stat().st_size < 4e6


def test_moving_or_scaling_the_image_changes_nothing():
    track = filmed()
    track[::3, 9] = 0
    expected = meshgraph.lift(track)
    for scale, shift in ((1e-4, 0), (37, -5e4), (1, 1e7)):
        moved = track * [scale, scale, 1] + [shift, -shift, 0]
        np.testing.assert_allclose(meshgraph.lift(moved), expected, atol=1e-5)


def test_joints_that_rigs_disagree_on_do_not_matter():
    track = filmed("h36m17")
    expected = meshgraph.lift(track, "h36m17")
    trunk = [H36M.index(name) for name in ("pelvis", "spine", "thorax", "head")]
    track[:, trunk, :2] += 40
    np.testing.assert_array_equal(meshgraph.lift(track, "h36m17"), expected)


def test_missing_joints():
    missing = [1, 7, 14]
    with_zero_confidence = filmed()
    with_zero_confidence[:, missing] = [1e9, -5, 0]
    with_nan = filmed()[..., :2]
    with_nan[:, missing] = np.nan

    joints = meshgraph.lift(with_zero_confidence)
    np.testing.assert_array_equal(joints, meshgraph.lift(with_nan))
    assert limb_error(joints) < 65

    with_zero_confidence[0, 8:] = 0  # too few are left in the first frame
    failed = np.isnan(meshgraph.lift(with_zero_confidence)).any((1, 2))
    assert np.flatnonzero(failed).tolist() == [0]


def test_shapes_and_types():
    track = filmed()[:6]
    expected = meshgraph.lift(track)

    from_tensor = meshgraph.lift(torch.tensor(track).view(2, 3, 17, 3))
    np.testing.assert_allclose(from_tensor.view(6, 17, 3).numpy(), expected, atol=1e-6)

    from_list = meshgraph.lift(track[4, :, :2].tolist())
    np.testing.assert_allclose(from_list, expected[4], atol=1e-6)

    assert meshgraph.lift(track[:0]).shape == (0, 17, 3)
    with pytest.raises(ValueError, match=r"\[\.\.\., 17, 2 or 3\], got \[90, 25, 3\]"):
        meshgraph.lift(filmed("body25"))


@pytest.mark.parametrize("source", [None, LIFTER_FILE, str(LIFTER_FILE)])
def test_a_lifter_that_is_loaded_is_accelerated(source):
    with kernel_calls() as calls:
        meshgraph.lift(filmed(), model=source)
    assert calls.call_count == 1


def test_a_model_that_is_passed_is_used_as_it_is():
    plain = load_model(LIFTER_FILE)
    assert load_lifter(plain) is plain
    with kernel_calls() as calls:
        joints = meshgraph.lift(filmed(), model=plain)
    assert not calls.called
    np.testing.assert_allclose(joints, meshgraph.lift(filmed()), atol=1e-5)


class FlatLifter(torch.nn.Module):
    """The least that a lifter can be. It puts every joint at the depth of the pelvis."""

    inputs = H36M
    skeleton = H36M
    root = H36M.index("pelvis")
    encoding = "person"

    def forward(self, keypoints):
        metres = (keypoints - keypoints[:, [self.root]]) / 200
        return metres * torch.tensor([1, 1, 0])


def test_a_users_own_lifter():
    lifter = FlatLifter().eval()
    assert isinstance(lifter, PoseLifter)

    joints = meshgraph.lift(filmed(), model=lifter)
    np.testing.assert_allclose(joints, lifter(torch.from_numpy(filmed("h36m17"))))
    assert np.isfinite(lift_track(filmed(), model=lifter).world).all()


def test_a_bare_network_is_not_a_lifter():
    with pytest.raises(TypeError, match="expected a checkpoint or a lifter, got SGATNet"):
        meshgraph.lift(filmed(), model=SGATNet("h36m17", channels=4))
