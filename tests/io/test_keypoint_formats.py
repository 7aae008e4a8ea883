"""Each detector's files, whole and damaged."""

import io
import json

import numpy as np
import pytest

from meshgraph.io import read_keypoints
from tests.io.keypoint_files import (
    WRITERS,
    alphapose_results,
    write_json,
    write_openpose_frames,
)
from tests.motions import filmed


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=f"cannot read {path}.*{cause}"):
        read_keypoints(path)


@pytest.mark.parametrize("file_format", WRITERS)
def test_every_format_gives_the_same_track(tmp_path, file_format):
    track = filmed()[:12]  # so that frame 10 would sort before frame 2
    keypoints = read_keypoints(WRITERS[file_format](tmp_path, track))
    assert keypoints.layout == "coco17"
    assert keypoints.num_people == 1
    np.testing.assert_array_equal(keypoints.person(), track)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_windows(tmp_path, encoding):
    track = filmed()[:3]
    text = json.dumps(alphapose_results(track), indent="\t")
    path = tmp_path / "é a.json"
    path.write_text(text, encoding, newline="\r\n")
    np.testing.assert_array_equal(read_keypoints(path).person(), track)


def test_empty_absent_and_damaged_frames_keep_their_place(tmp_path):
    track = filmed("coco18")[:12]
    people_by_frame = {frame: [pose] for frame, pose in enumerate(track)}
    people_by_frame |= {0: [], 5: [], 11: []}
    del people_by_frame[7]
    write_openpose_frames(tmp_path, people_by_frame)
    (tmp_path / "clip_9_keypoints.json").write_text('{"people": [')
    write_json(tmp_path / "settings.json", {"model": 1})

    with pytest.warns(UserWarning, match="2 of 12 files were skipped.*clip_9"):
        found = read_keypoints(tmp_path).person()

    track[[0, 5, 7, 9, 11]] = 0
    np.testing.assert_array_equal(found, track)


def test_a_folder_without_json_is_refused(tmp_path):
    assert_refused(tmp_path, "no .json files")


def test_a_folder_of_two_clips_is_refused(tmp_path):
    write_openpose_frames(tmp_path, {1: []}, name="left_{}.json")
    write_openpose_frames(tmp_path, {1: []}, name="right_{}.json")
    assert_refused(tmp_path, "both frame 1")


def results_in_frames(*frames):
    return [{"image_id": frame, "keypoints": [1] * 51} for frame in frames]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "nobody"),
        ({"a": 1}, "not that of OpenPose"),
        ({"people": [{}]}, "missing"),
        ({"people": [{"pose_keypoints_2d": [1, 2]}]}, "2 numbers"),
        ([{"keypoints": [[0, 1, 2]] * 17}], "3D"),
        (results_in_frames(0, 1, 2, 10**11), "over the limit"),
    ],
)
def test_bad_json_is_named(tmp_path, content, cause):
    assert_refused(write_json(tmp_path / "a.json", content), cause)


def test_json_that_is_cut_short(tmp_path):
    (tmp_path / "a.json").write_text('[{"image_id')
    assert_refused(tmp_path / "a.json", "cut short")


@pytest.mark.parametrize(("names", "cause"), [([[]] * 17, "no known layout"), (0.5, "wrong kind")])
def test_bad_joint_names(tmp_path, names, cause):
    content = {"annotations": alphapose_results(filmed()[:2]), "categories": [{"keypoints": names}]}
    assert_refused(write_json(tmp_path / "a.json", content), cause)


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz_bytes(*arrays, **named_arrays):
    file = io.BytesIO()
    np.savez(file, *arrays, **named_arrays)
    return file.getvalue()


def damaged(content, old, new):
    assert old in content
    return content.replace(old, new, 1)


NPY = npy_bytes(np.ones((9, 17, 3)))
NPZ = npz_bytes(np.ones((9, 17, 3)))
JOINTS_3D = np.random.default_rng(0).normal(size=(9, 17, 3))
BAD_ARRAYS = {
    "3D joints": ("a.npy", npy_bytes(JOINTS_3D), "depth"),
    "flat rows": ("a.npy", npy_bytes(np.zeros((9, 34))), r"\[9, 34\]"),
    "objects": ("a.npz", npz_bytes(a=np.array([{}])), "plain NumPy arrays"),
    "two arrays": ("a.npz", npz_bytes(a=1, b=2), "named keypoints"),
    "an unclosed header": ("a.npy", damaged(NPY, b"}", b" "), "damaged"),
    "a huge shape": ("a.npy", damaged(NPY, b"(9,", b"(" + b"9" * 20 + b","), "damaged"),
    "an unknown zip version": ("a.npz", damaged(NPZ, b"PK\1\2-\3-", b"PK\1\2-\3D"), "damaged"),
}


@pytest.mark.parametrize("case", BAD_ARRAYS)
def test_bad_arrays_are_named(tmp_path, case):
    name, content, cause = BAD_ARRAYS[case]
    (tmp_path / name).write_bytes(content)
    assert_refused(tmp_path / name, cause)


def test_real_files(user_files):
    folder = user_files / "keypoints"
    two_people = read_keypoints(folder / "openpose_two_people_body25b")
    assert two_people.layout == "body25b"
    assert two_people.num_frames == 100
    for person in (0, 1):
        assert (two_people.people == person).sum() > 90

    assert read_keypoints(folder / "alphapose_halpe26.json").layout == "halpe26"
    assert_refused(folder / "mmpose_h36m.json", "3D keypoints")
