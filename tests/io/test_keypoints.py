import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshgraph.graphs import Skeleton
from meshgraph.io import read_keypoints
from tests.motions import filmed


def dump(path, content):
    path.write_text(json.dumps(content))
    return path


def openpose(folder, frames, name="clip_{}_keypoints.json"):
    for number, people in frames.items():
        dump(
            folder / name.format(number),
            {"version": 1.3, "people": [{"pose_keypoints_2d": p.ravel().tolist()} for p in people]},
        )
    return folder


def alphapose(track):
    return [
        {"image_id": f"{t}.jpg", "keypoints": pose.ravel().tolist()} for t, pose in enumerate(track)
    ][::-1]


def mmpose_frames(track):
    return [
        {
            "frame_id": t + 1,
            "instances": [{"keypoints": p[:, :2].tolist(), "keypoint_scores": p[:, 2].tolist()}],
        }
        for t, p in enumerate(track)
    ]


def coco(track):
    return {
        "images": [
            {"id": 900 - 7 * t, "file_name": f"take2/{t:04}.png"} for t in range(len(track))
        ],
        "annotations": [
            {"image_id": 900 - 7 * t, "keypoints": p.ravel().tolist()} for t, p in enumerate(track)
        ],
        "categories": [{"keypoints": Skeleton.named("coco17").names}],
    }


def saved(path, save, *args, **arrays):
    with path.open("wb") as file:
        save(file, *args, **arrays)
    return path


WRITERS = {
    "openpose": lambda folder, track: openpose(folder, {t: [pose] for t, pose in enumerate(track)}),
    "alphapose": lambda folder, track: dump(folder / "a.json", alphapose(track)),
    "mmpose": lambda folder, track: dump(
        folder / "a.JSON", {"meta_info": {}, "instance_info": mmpose_frames(track)}
    ),
    "old mmpose": lambda folder, track: dump(folder / "a.json", mmpose_frames(track)),
    "coco": lambda folder, track: dump(folder / "a.json", coco(track)),
    "npy": lambda folder, track: saved(folder / "a.NPY", np.save, track[:, None]),
    "npz": lambda folder, track: saved(
        folder / "a.npz", np.savez, keypoints=track[..., :2], scores=track[..., 2]
    ),
}


@pytest.mark.parametrize("form", WRITERS)
def test_every_format_gives_the_same_track(tmp_path, form):
    track = filmed()[:12]  # so that frame 10 would sort before frame 2
    keypoints = read_keypoints(WRITERS[form](tmp_path, track))
    assert (keypoints.layout, keypoints.num_people) == ("coco17", 1)
    np.testing.assert_array_equal(keypoints.person(), track)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_windows(tmp_path, encoding):
    (tmp_path / "é a.json").write_bytes(
        json.dumps(alphapose(filmed()[:3]), indent="\t").replace("\n", "\r\n").encode(encoding)
    )
    np.testing.assert_array_equal(read_keypoints(tmp_path / "é a.json").person(), filmed()[:3])


@given(
    layout=st.sampled_from(
        ["coco17", "h36m17", "h36m16", "coco18", "body25", "body25b", "halpe26", "lsp14"]
    ),
    start=st.integers(0, 89),
    frames=st.sampled_from([1, 30]),
    scale=st.sampled_from([1e-3, 1.0]),
    form=st.sampled_from(["npy", "alphapose", "openpose"]),
)
def test_the_layout_is_told_from_the_data(tmp_path_factory, layout, start, frames, scale, form):
    track = filmed(layout)[start : start + frames] * [scale, scale, 1]
    assert read_keypoints(WRITERS[form](tmp_path_factory.mktemp("clip"), track)).layout == layout


@pytest.mark.parametrize("joints", [16, 17, 25])
def test_an_unknown_order_asks_for_the_skeleton(tmp_path, joints):
    track = np.random.default_rng(0).uniform(0.1, 1, (20, joints, 3))
    path = WRITERS["npy"](tmp_path, track)
    with pytest.raises(ValueError, match="--skeleton"):
        read_keypoints(path)
    with pytest.raises(ValueError, match=f"{joints} joints, but coco18 has 18"):
        read_keypoints(path, "coco18")
    name = {16: "h36m16", 17: "h36m17", 25: "body25b"}[joints]
    assert read_keypoints(path, name).layout == name


def test_empty_absent_and_damaged_frames_keep_their_place(tmp_path):
    track = filmed("coco18")[:12]
    frames = {t: [] if t in (0, 5, 11) else [pose] for t, pose in enumerate(track) if t != 7}
    (openpose(tmp_path, frames) / "clip_9_keypoints.json").write_text('{"people": [')
    dump(tmp_path / "settings.json", {"model": 1})
    with pytest.warns(UserWarning, match="2 of 12 files were skipped.*clip_9"):
        found = read_keypoints(tmp_path).person()
    track[[0, 5, 7, 9, 11]] = 0
    np.testing.assert_array_equal(found, track)


def test_people_are_tracked_through_swaps_crossings_and_gaps(tmp_path):
    near, far, rng = (
        filmed(shift=(0, 0, 0.3)),
        filmed(shift=(0, 0, -0.5))[::-1].copy(),
        np.random.default_rng(0),
    )
    far[60:70] = 0
    ghost = filmed(shift=(0, 3, -9))
    frames = {
        t: rng.permutation([near[t], far[t], *([ghost[t]] if t == 20 else [])]) for t in range(90)
    }
    keypoints = read_keypoints(openpose(tmp_path, frames))
    assert keypoints.num_people == 3
    np.testing.assert_array_equal(keypoints.person(0), near)
    np.testing.assert_array_equal(keypoints.person(1), far)
    with pytest.raises(ValueError, match="no person 3; the clip has 0 to 2"):
        keypoints.person(3)


def damaged(path, save, old, new):
    content = saved(path, save, np.ones((9, 17, 3))).read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new, 1))
    return path


def coco_named(names):
    return {"annotations": alphapose(filmed()[:2]), "categories": [{"keypoints": names}]}


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda f: f, "no .json files"),
        (lambda f: dump(f / "a.json", []), "nobody"),
        (lambda f: dump(f / "a.json", {"a": 1}), "not that of OpenPose"),
        (lambda f: dump(f / "a.json", {"people": [{}]}), "missing"),
        (lambda f: dump(f / "a.json", {"people": [{"pose_keypoints_2d": [1, 2]}]}), "2 numbers"),
        (lambda f: dump(f / "a.json", [{"keypoints": [[0, 1, 2]] * 17}]), "3D"),
        (lambda f: dump(f / "a.json", alphapose(filmed()[:2, :11])), "no known layout has 11"),
        (
            lambda f: dump(
                f / "a.json",
                [{"image_id": number, "keypoints": [1] * 51} for number in (0, 1, 2, 10**11)],
            ),
            "over the limit",
        ),
        (lambda f: saved(f / "a.json", lambda file: file.write(b'[{"image_id')), "cut short"),
        (
            lambda f: saved(f / "a.npy", np.save, np.random.default_rng(0).normal(size=(9, 17, 3))),
            "depth",
        ),
        (lambda f: saved(f / "a.npy", np.save, np.zeros((9, 34))), r"\[9, 34\]"),
        (lambda f: saved(f / "a.npz", np.savez, a=np.array([{}])), "plain NumPy arrays"),
        (lambda f: saved(f / "a.npz", np.savez, a=1, b=2), "named keypoints"),
        (lambda f: damaged(f / "a.npy", np.save, b"}", b" "), "damaged"),
        (lambda f: damaged(f / "a.npy", np.save, b"(9,", b"(" + b"9" * 20 + b","), "damaged"),
        (lambda f: damaged(f / "a.npz", np.savez, b"PK\1\2-\3-", b"PK\1\2-\3D"), "damaged"),
        (lambda f: dump(f / "a.json", coco_named([[]] * 17)), "no known layout"),
        (lambda f: dump(f / "a.json", coco_named(0.5)), "wrong kind"),
        (
            lambda f: openpose(openpose(f, {1: []}, "left_{}.json"), {1: []}, "right_{}.json"),
            "both frame 1",
        ),
    ],
)
def test_bad_input_is_named(tmp_path, write, message):
    with pytest.raises(ValueError, match=f"cannot read {tmp_path}.*{message}"):
        read_keypoints(write(tmp_path))


def test_a_person_who_is_split_for_one_frame_stays_one_person(tmp_path):
    track, legs = filmed(), np.arange(17)[:, None] > 10
    frames = {t: [pose * legs, pose * ~legs] if t == 30 else [pose] for t, pose in enumerate(track)}
    assert np.bincount(read_keypoints(openpose(tmp_path, frames)).people).tolist() == [90, 1]


def test_real_files(user_files):
    folder = user_files / "keypoints"
    two = read_keypoints(folder / "openpose_two_people_body25b")
    assert (two.layout, two.num_frames) == ("body25b", 100)
    assert all((two.people == person).sum() > 90 for person in (0, 1))
    assert read_keypoints(folder / "alphapose_halpe26.json").layout == "halpe26"
    with pytest.raises(ValueError, match="3D keypoints"):
        read_keypoints(folder / "mmpose_h36m.json")
