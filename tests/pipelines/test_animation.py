"""From 3D joints to BVH, and the filters before it."""

import numpy as np
import pytest
import roma
import torch

from meshgraph.datasets.lifting.rigs import standard_joints
from meshgraph.geometry.euler import euler_to_rotmat
from meshgraph.io import read_bvh, write_bvh
from meshgraph.keypoints.time_filters import fill_gaps, smooth_motion
from meshgraph.pipelines.motion import lift_track
from meshgraph.pipelines.rotation_fitting import FITTED_NAMES, fit_animation
from tests.motions import COCO, H36M, filmed, walk


def export_error(
    joints, path, read=lambda path: (read_bvh(path).names, read_bvh(path).positions())
):
    write_bvh(path, fit_animation(joints))
    names, positions = read(path)
    found = torch.as_tensor(positions)[
        :, [list(names).index(name) for name in FITTED_NAMES.values()]
    ]
    return (found - joints[:, [H36M.index(name) for name in FITTED_NAMES]]).norm(dim=-1).mean()


def largest_step(animation):
    return (
        roma.rotmat_geodesic_distance(animation.rotations[1:], animation.rotations[:-1])
        .max()
        .rad2deg()
    )


def test_an_independent_reader_recovers_the_joints(tmp_path):
    pybvh = pytest.importorskip("pybvh")

    def read(path):
        file = pybvh.read_bvh_file(path)
        return file.joint_names, file.joint_positions()

    assert export_error(walk(), tmp_path / "a.bvh", read) < 0.01
    assert export_error(walk()[:1], tmp_path / "a.bvh") < 0.001


@pytest.mark.parametrize(
    "name", ["cmu05_20_daz", "cmu1_jumping_jacks", "fair1_dab", "iclone_cc-rig_cmu07_08"]
)
def test_real_motion_is_fitted_within_a_centimetre(user_files, tmp_path, name):
    joints = standard_joints(read_bvh(user_files / "bvh" / f"{name}.bvh"))[:, :17].double()
    assert export_error(joints, tmp_path / "a.bvh") < 0.01


def test_rest_is_a_t_pose():
    animation = fit_animation(walk())
    rest = dict(zip(animation.names, animation.rest_positions(), strict=True))
    for side, sign in (("Left", 1), ("Right", -1)):
        arm, leg = (
            rest[f"{side}Hand"] - rest[f"{side}Arm"],
            rest[f"{side}Foot"] - rest[f"{side}UpLeg"],
        )
        assert (arm / arm.norm()).tolist() == [sign, 0, 0] and (leg / leg.norm()).tolist() == [
            0,
            -1,
            0,
        ]
        assert (
            sign * rest[f"{side}UpLeg"][0] > 0
            and rest[f"{side}ToeBase"][2] > rest[f"{side}Foot"][2]
        )
    assert rest["Head"][1] > rest["Neck"][1] > rest["Hips"][1]


def t_pose(frames):
    animation = fit_animation(walk())
    rest = dict(zip(animation.names, animation.rest_positions(), strict=True))
    rest["nose"] = rest["Head"] + torch.tensor([0, -0.04, 0.1])
    return torch.stack([rest[FITTED_NAMES.get(name, name)] for name in H36M.names]).repeat(
        frames, 1, 1
    )


def test_a_double_spin_with_straight_limbs_takes_small_steps(tmp_path):
    spin = euler_to_rotmat(
        torch.linspace(0, 720, 181, dtype=torch.float64).deg2rad().unsqueeze(1), "Y"
    )
    joints = t_pose(181) @ spin.mT + 0.002 * torch.randn(181, 17, 3)
    assert export_error(joints, tmp_path / "a.bvh") < 0.01
    channels = np.loadtxt(
        (tmp_path / "a.bvh").read_text().partition("Frame Time")[2].splitlines()[1:]
    )[:, 3:]
    assert np.abs(np.diff(channels, axis=0)).max() < 20
    assert np.ptp(channels, axis=0).max() == pytest.approx(720, abs=5)


@pytest.mark.parametrize("bend", [0.0, 0.6])
def test_an_arm_that_circles_and_straightens_does_not_flip(tmp_path, bend):
    joints, angle = (
        t_pose(181),
        torch.linspace(0, 4 * torch.pi, 181, dtype=torch.float64).unsqueeze(1),
    )
    shoulder, elbow, wrist = (H36M.index(f"left_{name}") for name in ("shoulder", "elbow", "wrist"))
    joints[:, elbow] = joints[:, shoulder] + 0.3 * euler_to_rotmat(angle, "Z")[..., 0]
    joints[:, wrist] = (
        joints[:, elbow]
        + 0.25 * euler_to_rotmat(torch.cat([angle, bend * (angle.sin() - 0.5)], 1), "ZY")[..., 0]
    )
    assert export_error(joints, tmp_path / "a.bvh") < 0.002
    assert largest_step(fit_animation(joints)) < 40


def test_knees_and_elbows_bend_about_their_own_axes():
    animation = fit_animation(walk())
    rotvecs = dict(
        zip(animation.names, roma.rotmat_to_rotvec(animation.rotations).unbind(1), strict=True)
    )
    for name, axis in {
        "LeftLeg": [1.0, 0, 0],
        "RightLeg": [1.0, 0, 0],
        "LeftForeArm": [0, -1.0, 0],
        "RightForeArm": [0, 1.0, 0],
    }.items():
        most = rotvecs[name][rotvecs[name].norm(dim=1).argmax()]
        assert most @ torch.tensor(axis).double() > 0.97 * most.norm() > 0.4


def test_gaps():
    values = np.array([np.nan, 1, np.nan, 3, np.nan, np.nan, np.nan, 7])
    assert fill_gaps(values).tolist() == [1, 1, 2, 3, 4, 5, 6, 7]
    np.testing.assert_equal(fill_gaps(values, 2), [1, 1, 2, 3, np.nan, np.nan, np.nan, 7])


def test_smoothing_stills_jitter_and_keeps_a_punch():
    time, rng = np.arange(150) / 30, np.random.default_rng(0)
    true = np.zeros((150, 1, 3))
    true[:, 0, 0] = 0.6 * np.exp(-(((time - 4) / 0.1) ** 2))  # out and back in a third of a second
    noisy = true + rng.normal(0, 0.01, true.shape)
    noisy[30, 0, 2] += 0.4
    smooth = smooth_motion(noisy, 30)
    assert np.abs(smooth[5:90]).max() < 0.02 and smooth[:90].std() < 0.005
    assert smooth[:, 0, 0].argmax() == 120 and smooth[120, 0, 0] > 0.55


@pytest.mark.parametrize("joints", [slice(5, 11), slice(11, 17), slice(5, 17)])
def test_a_detectors_left_right_swaps_are_undone(joints):
    clean = filmed()
    swapped = clean.copy()
    for frames in (slice(20, 24), slice(61, 62)):
        swapped[frames, joints] = clean[frames][:, COCO.mirrored][:, joints]
    assert np.array_equal(lift_track(swapped).joints, lift_track(clean).joints)
    assert not np.allclose(
        lift_track(swapped, smoothing=0).joints, lift_track(clean, smoothing=0).joints, atol=0.1
    )
