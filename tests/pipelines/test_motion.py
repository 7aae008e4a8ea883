"""``lift_track``: gaps, repairs and root motion."""

import numpy as np
import pytest

from meshgraph.pipelines.motion import lift_track
from tests.motions import COCO, filmed, walk


def test_root_motion_and_gaps():
    track = filmed()
    track[40:55] = 0
    motion = lift_track(track)
    assert np.isfinite(motion.world).all()
    assert motion.found.sum() == 75

    pelvis = motion.world[:, 0]
    true_pelvis = walk()[:, 0].numpy()
    moved_x, moved_y, moved_z = pelvis[-1] - pelvis[0]
    true_x, _, true_z = true_pelvis[-1] - true_pelvis[0]
    assert moved_x == pytest.approx(true_x, rel=0.15)
    assert abs(moved_y) < 0.25
    assert moved_z == pytest.approx(true_z, rel=0.5)

    lowest_height = motion.world[..., 1].min(1)
    assert np.median(lowest_height) == pytest.approx(0.08, abs=0.06)


def test_a_jump_leaves_the_floor():
    seconds = np.arange(90) / 30
    height = np.maximum(0, 0.4 - 4.9 * (seconds - 1.5) ** 2)
    pixels_per_metre = 200
    track = filmed()
    track[..., 1] -= pixels_per_metre * height[:, None]

    jumping_pelvis = lift_track(track).world[:, 0]
    walking_pelvis = lift_track(filmed()).world[:, 0]
    np.testing.assert_allclose(jumping_pelvis[:, 1] - walking_pelvis[:, 1], height, atol=0.06)


@pytest.mark.parametrize(
    "joints", [slice(5, 11), slice(11, 17), slice(5, 17)], ids=["arms", "legs", "both"]
)
def test_a_detectors_left_right_swaps_are_undone(joints):
    clean = filmed()
    mirrored = clean[:, COCO.mirrored]
    swapped = clean.copy()
    for frames in (slice(20, 24), slice(61, 62)):
        swapped[frames, joints] = mirrored[frames, joints]

    assert np.array_equal(lift_track(swapped).joints, lift_track(clean).joints)

    unrepaired = lift_track(swapped, smoothing=0).joints
    assert not np.allclose(unrepaired, lift_track(clean, smoothing=0).joints, atol=0.1)
