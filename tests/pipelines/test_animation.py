"""``fit_animation``: from 3D joints to BVH."""

import numpy as np
import pytest
import roma
import torch

from meshgraph.datasets.lifting.rigs import standard_joints
from meshgraph.geometry.euler import euler_to_rotmat
from meshgraph.io import read_bvh, write_bvh
from meshgraph.pipelines.rotation_fitting import FITTED_NAMES, fit_animation
from tests.motions import H36M, walk


def read_names_and_positions(path):
    animation = read_bvh(path)
    return animation.names, animation.positions()


def export_error(joints, path, read=read_names_and_positions):
    """The mean distance in metres between ``joints`` and those of the BVH file made from them."""
    write_bvh(path, fit_animation(joints))
    names, positions = read(path)

    exported = [list(names).index(name) for name in FITTED_NAMES.values()]
    given = [H36M.index(name) for name in FITTED_NAMES]
    errors = torch.as_tensor(positions)[:, exported] - joints[:, given]
    return errors.norm(dim=-1).mean()


def rest_positions():
    animation = fit_animation(walk())
    return dict(zip(animation.names, animation.rest_positions(), strict=True))


def t_pose(frames):
    """``[frames, 17, 3]``."""
    rest = rest_positions()
    rest["nose"] = rest["Head"] + torch.tensor([0, -0.04, 0.1])
    pose = torch.stack([rest[FITTED_NAMES.get(name, name)] for name in H36M.names])
    return pose.repeat(frames, 1, 1)


def two_turns(frames):
    """``[frames, 1]``, in radians."""
    return torch.linspace(0, 4 * torch.pi, frames, dtype=torch.float64).unsqueeze(1)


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
    animation = read_bvh(user_files / "bvh" / f"{name}.bvh")
    joints = standard_joints(animation)[:, :17].double()
    assert export_error(joints, tmp_path / "a.bvh") < 0.01


@pytest.mark.parametrize(("side", "sign"), [("Left", 1), ("Right", -1)])
def test_rest_is_a_t_pose(side, sign):
    rest = rest_positions()
    arm = rest[f"{side}Hand"] - rest[f"{side}Arm"]
    leg = rest[f"{side}Foot"] - rest[f"{side}UpLeg"]
    assert (arm / arm.norm()).tolist() == [sign, 0, 0]
    assert (leg / leg.norm()).tolist() == [0, -1, 0]

    x, y, z = range(3)
    assert sign * rest[f"{side}UpLeg"][x] > 0
    assert rest[f"{side}ToeBase"][z] > rest[f"{side}Foot"][z]
    assert rest["Head"][y] > rest["Neck"][y] > rest["Hips"][y]


def test_a_double_spin_with_straight_limbs_takes_small_steps(tmp_path):
    spin = euler_to_rotmat(two_turns(181), "Y")
    joints = t_pose(181) @ spin.mT + 0.002 * torch.randn(181, 17, 3)
    assert export_error(joints, tmp_path / "a.bvh") < 0.01

    _, _, motion = (tmp_path / "a.bvh").read_text().partition("Frame Time")
    channels = np.loadtxt(motion.splitlines()[1:])
    degrees = channels[:, 3:]  # the first three are the root's position
    assert np.abs(np.diff(degrees, axis=0)).max() < 20
    assert np.ptp(degrees, axis=0).max() == pytest.approx(720, abs=5)


@pytest.mark.parametrize("bend", [0.0, 0.6])
def test_an_arm_that_circles_and_straightens_does_not_flip(tmp_path, bend):
    circling = two_turns(181)
    bending = bend * (circling.sin() - 0.5)
    upper_arm = euler_to_rotmat(circling, "Z")[..., 0]
    forearm = euler_to_rotmat(torch.cat([circling, bending], 1), "ZY")[..., 0]

    joints = t_pose(181)
    shoulder, elbow, wrist = map(H36M.index, ("left_shoulder", "left_elbow", "left_wrist"))
    joints[:, elbow] = joints[:, shoulder] + 0.3 * upper_arm
    joints[:, wrist] = joints[:, elbow] + 0.25 * forearm
    assert export_error(joints, tmp_path / "a.bvh") < 0.002

    rotations = fit_animation(joints).rotations
    steps = roma.rotmat_geodesic_distance(rotations[1:], rotations[:-1])
    assert steps.max().rad2deg() < 40


@pytest.mark.parametrize(
    ("name", "axis"),
    [
        ("LeftLeg", [1, 0, 0]),
        ("RightLeg", [1, 0, 0]),
        ("LeftForeArm", [0, -1, 0]),
        ("RightForeArm", [0, 1, 0]),
    ],
)
def test_knees_and_elbows_bend_about_their_own_axes(name, axis):
    animation = fit_animation(walk())
    rotvecs = roma.rotmat_to_rotvec(animation.rotations[:, animation.names.index(name)])
    most_bent = rotvecs[rotvecs.norm(dim=1).argmax()]
    angle_about_axis = most_bent @ torch.tensor(axis).double()
    assert angle_about_axis > 0.97 * most_bent.norm() > 0.4
