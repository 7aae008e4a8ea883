"""What ``read_keypoints`` does with any format: it finds the layout, and tracks people."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.io import read_keypoints
from tests.io.keypoint_files import WRITERS, write_alphapose, write_npy, write_openpose_frames
from tests.motions import filmed

LAYOUTS = ["coco17", "h36m17", "h36m16", "coco18", "body25", "body25b", "halpe26", "lsp14"]


@given(
    layout=st.sampled_from(LAYOUTS),
    start=st.integers(0, 89),
    length=st.sampled_from([1, 30]),
    scale=st.sampled_from([1e-3, 1.0]),
    file_format=st.sampled_from(["npy", "alphapose", "openpose"]),
)
def test_the_layout_is_found_from_the_data(
    tmp_path_factory, layout, start, length, scale, file_format
):
    track = filmed(layout)[start : start + length] * [scale, scale, 1]
    path = WRITERS[file_format](tmp_path_factory.mktemp("clip"), track)
    assert read_keypoints(path).layout == layout


@pytest.mark.parametrize(("joints", "layout"), [(16, "h36m16"), (17, "h36m17"), (25, "body25b")])
def test_an_unknown_order_asks_for_the_skeleton(tmp_path, joints, layout):
    track = np.random.default_rng(0).uniform(0.1, 1, (20, joints, 3))
    path = write_npy(tmp_path, track)

    with pytest.raises(ValueError, match="--skeleton"):
        read_keypoints(path)
    with pytest.raises(ValueError, match=f"{joints} joints, but coco18 has 18"):
        read_keypoints(path, "coco18")
    assert read_keypoints(path, layout).layout == layout


def test_an_unknown_number_of_joints_is_named(tmp_path):
    path = write_alphapose(tmp_path, filmed()[:2, :11])
    with pytest.raises(ValueError, match=f"cannot read {path}.*no known layout has 11"):
        read_keypoints(path)


def test_people_are_tracked_through_swaps_crossings_and_gaps(tmp_path):
    near = filmed(shift=(0, 0, 0.3))
    far = filmed(shift=(0, 0, -0.5))[::-1].copy()  # going the other way
    far[60:70] = 0
    false_detection = filmed(shift=(0, 3, -9))[20]

    random = np.random.default_rng(0)
    people_by_frame = {}
    for frame in range(90):
        poses = [near[frame], far[frame]]
        if frame == 20:
            poses.append(false_detection)
        people_by_frame[frame] = random.permutation(poses)

    keypoints = read_keypoints(write_openpose_frames(tmp_path, people_by_frame))

    assert keypoints.num_people == 3
    np.testing.assert_array_equal(keypoints.person(0), near)
    np.testing.assert_array_equal(keypoints.person(1), far)
    with pytest.raises(ValueError, match="no person 3; the clip has 0 to 2"):
        keypoints.person(3)


def test_a_person_who_is_split_for_one_frame_stays_one_person(tmp_path):
    track = filmed()
    is_leg = np.arange(17)[:, None] > 10
    people_by_frame = {frame: [pose] for frame, pose in enumerate(track)}
    people_by_frame[30] = [track[30] * is_leg, track[30] * ~is_leg]

    keypoints = read_keypoints(write_openpose_frames(tmp_path, people_by_frame))

    assert np.bincount(keypoints.people).tolist() == [90, 1]
