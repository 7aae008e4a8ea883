"""BVH files, whole and damaged."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgraph.io import read_bvh, write_bvh

BVH = """HIERARCHY
ROOT Hips
{
  OFFSET 5 5 5
  CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
  JOINT Bras gauche
  {
    OFFSET 1 0 0
    CHANNELS 2 Yrotation Zposition
    JOINT Main {
      OFFSET 0 0 2
      CHANNELS 0
      End Site
      {
        OFFSET 0 0 1
      }
    }
  }
}
MOTION
Frames: 2
Frame Time: .04
0 0 0 0 0 0 0 0
1 2 3 90 0 0 90 4
"""
POSITIONS = [[[0, 0, 0], [1, 0, 0], [1, 0, 2]], [[1, 2, 3], [1, 3, 7], [1, 5, 7]]]


def read(folder, content):
    """Reads text or bytes as a file."""
    (folder / "a.bvh").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_bvh(folder / "a.bvh")


@pytest.mark.parametrize(
    "save",
    [
        str,
        str.upper,
        str.lower,
        str.rstrip,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: "\n" + text.replace("\n", " \n\n  "),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("Main", "Maín").encode("cp1252"),
    ],
)
def test_a_file_worked_by_hand_as_people_save_it(tmp_path, save):
    animation = read(tmp_path, save(BVH))
    np.testing.assert_allclose(animation.positions(), POSITIONS, atol=1e-12)
    assert animation.names[1].lower() == "bras gauche"
    assert animation.fps == 25

    write_bvh(tmp_path / "b.bvh", animation)
    again = read_bvh(tmp_path / "b.bvh")
    np.testing.assert_allclose(again.positions(), POSITIONS, atol=1e-5)
    assert again.names == animation.names
    assert again.end_sites[2].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("v 0 0 0", "no MOTION"),
        (BVH.encode("utf-16"), "UTF-8"),
        (BVH[:-4], "columns"),
        (BVH.replace("Frames: 2", "Frames: 9999999999"), "declares 9999999999 frames"),
        (BVH.replace(".04", "0"), "Frame Time"),
        (BVH.replace("90 4", "90 nan"), "frame 1 holds NaN"),
        (BVH.replace("OFFSET 1 0 0", "OFFSET 1,0 0 0"), "line 8"),
        (BVH.replace("2 Yrotation", "3 Yrotation"), "line 9.*count"),
        (BVH.replace("}\nMOTION", "MOTION"), "incomplete"),
        (BVH.replace("MOTION", "ROOT Prop\nMOTION"), "one skeleton"),
    ],
    ids=range(11),
)
def test_bad_files_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"a.bvh.*{message}"):
        read(tmp_path, content)


@settings(max_examples=300)
@given(
    start=st.integers(0, len(BVH)),
    removed=st.integers(0, 30),
    added=st.text("{}\n -19eX", max_size=3),
)
def test_damage_gives_a_valid_animation_or_a_value_error(tmp_path_factory, start, removed, added):
    damaged = BVH[:start] + added + BVH[start + removed :]
    try:
        animation = read(tmp_path_factory.getbasetemp(), damaged)
    except ValueError:
        return
    assert animation.positions().isfinite().all()


@pytest.mark.parametrize(
    "name", ["cmu05_20_daz", "cmu1_jumping_jacks", "fair1_dab", "iclone_cc-rig_cmu07_08"]
)
def test_real_files_agree_with_pybvh(user_files, name):
    pybvh = pytest.importorskip("pybvh")
    path = user_files / "bvh" / f"{name}.bvh"
    ours = read_bvh(path)
    theirs = pybvh.read_bvh_file(path)
    assert list(ours.names) == list(theirs.joint_names)
    np.testing.assert_allclose(ours.positions(), theirs.joint_positions(), atol=1e-4)


def test_position_channels_that_hold_displacements(user_files):
    animation = read_bvh(user_files / "bvh" / "makehuman_tpose.bvh")  # which pybvh refuses
    positions = animation.positions()[0]
    parents = list(animation.skeleton.parents[1:])
    bones = positions[1:] - positions[parents]
    np.testing.assert_allclose(bones.norm(dim=1), animation.offsets[1:].norm(dim=1), atol=1e-3)


def test_a_small_file_cannot_ask_for_billions_of_rotations(tmp_path):
    joints = "JOINT a\n{\nOFFSET 0 1 0\n}\n" * 9000
    hierarchy = "HIERARCHY\nROOT r\n{\nOFFSET 0 0 0\nCHANNELS 1 Xrotation\n" + joints + "}\n"
    motion = "MOTION\nFrames: 20000\nFrame Time: 1\n" + "0\n" * 20000
    with pytest.raises(ValueError, match="20,000 frames of 9,001 joints are over the limit"):
        read(tmp_path, hierarchy + motion)
