"""``detect``, ``capture`` and ``recover`` with the bundled weights, in Python and as commands."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

import meshgraph
from meshgraph import cli
from meshgraph.io import Video, read_bvh, read_keypoints, read_mesh
from meshgraph.io.video import write_video
from meshgraph.pipelines.lifting import LIFTER_FILE
from meshgraph.pipelines.recovery import boxes_around
from tests.motions import walk
from tests.photos import box_of, film, two_people

pytest.importorskip("av")
PRESETS = pytest.mark.parametrize("preset", ["fast", "accurate"])


def run(*words):
    cli.main([*map(str, words)])


def fails(cause, *words):
    with pytest.raises(SystemExit, match=cause):
        run(*words)


def error(found, true):
    """The median over limb joints, as a share of the person's height."""
    return np.median(np.linalg.norm(found[5:, :2] - true[5:], axis=1)) / np.ptp(true[:, 1])


@PRESETS
def test_detect_gives_the_pictures_own_pixels(preset, tmp_path):
    frame, points = (x[50] for x in film())
    exif = Image.Exif()
    exif[0x112] = 6
    frame.resize((1920, 1080)).rotate(90, expand=True).save(tmp_path / "phone.jpg", exif=exif)
    for image, zoom in (
        (np.asarray(frame), 1),
        (frame.convert("L"), 1),
        (tmp_path / "phone.jpg", 3),
    ):
        people = meshgraph.detect(image, preset)
        assert people.shape == (1, 17, 3) and error(people[0], zoom * points) < 0.06
    assert len(meshgraph.detect(two_people(15, 75), preset)) == 2


@PRESETS
def test_a_picture_with_nobody_in_it(preset):
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    for image in (
        0 * noise,
        0 * noise + 255,
        noise,
        noise[:1, :1],
        noise[:2].repeat(9, 1),
        film()[0][0].crop((300, 0, 640, 360)),
    ):
        assert meshgraph.detect(image, preset).shape == (0, 17, 3)
    assert meshgraph.recover(0 * noise) == meshgraph.recover(noise, []) == []


def test_one_bad_file_does_not_lose_the_others(tmp_path, capsys):
    for name in ("a.jpg", "a.PNG", "z é.jpg"):
        film()[0][50].save(tmp_path / name)
    (tmp_path / "m.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:900])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for _ in range(2):  # into the input's own folder
        fails("1 of 4 files failed", "detect", tmp_path, "-o", tmp_path, "--model=fast")
    assert "m.jpg: it is damaged" in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in before.items())
    names = {
        f"{n}_{end}"
        for n in ("a.jpg", "a.PNG", "z é")
        for end in ("keypoints.json", "rendered.jpg")
    }
    assert {path.name for path in tmp_path.iterdir() if path not in before} == names
    (person,) = json.loads((tmp_path / "z é_keypoints.json").read_text())["people"]
    assert len(person["pose_keypoints_2d"]) == 54 and person["hand_left_keypoints_2d"] == []


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Two people walk for 1.5 s on the left and on the right; the last two frames are empty."""
    path, empty = (
        tmp_path_factory.mktemp("video") / "walk.mp4",
        Image.new("RGB", (640, 360), "grey"),
    )
    frames = [*(two_people(t, 60 + t) for t in range(0, 30, 2)), empty, empty]
    write_video(path, (frame.resize((1600, 900)) for frame in frames), 10)
    return path


def test_a_videos_keypoints_feed_lift(video, tmp_path):
    run("detect", video, "-o", tmp_path, "--model=fast")
    keypoints = read_keypoints(tmp_path)
    assert (keypoints.num_frames, keypoints.num_people, keypoints.layout) == (17, 2, "coco18")
    found = [keypoints.skeleton.convert(keypoints.person(i)[7], "coco17", True) for i in range(2)]
    assert error(min(found, key=lambda pose: pose[11, 0]), 2.5 * film()[1][14]) < 0.06
    assert Video(tmp_path / "walk_rendered.mp4").length == 17


def test_capture_gives_each_person_an_animation(video, tmp_path):
    run("capture", video, "-o", tmp_path / "take.bvh", "--model=fast")
    assert {path.name for path in tmp_path.iterdir()} == {
        "take.bvh",
        "take.person1.bvh",
        "take.preview.mp4",
    }
    for name in ("take.bvh", "take.person1.bvh"):
        animation = read_bvh(tmp_path / name)
        positions = animation.positions()
        assert (len(positions), animation.fps) == (15, pytest.approx(10))
        assert 0.5 < positions[-1, 0, 0] - positions[0, 0, 0] < 1.4  # they walk 0.92 m to the right
        assert (positions[:, animation.names.index("Head"), 1] > 1.2).all()
    assert (
        Video(tmp_path / "take.preview.mp4").length,
        Video(tmp_path / "take.preview.mp4").fps,
    ) == (17, 10)


def test_commands_refuse_with_a_cause_and_write_nothing(video, tmp_path):
    film()[0][0].save(photo := tmp_path / "a.png")
    write_video(empty := tmp_path / "take.preview.mp4", [Image.new("RGB", (64, 48))] * 3, 10)
    out = tmp_path / "out"
    fails("is the input", "detect", photo, "-o", photo)
    fails("is the input", "capture", empty, "-o", tmp_path / "take.bvh")
    fails("nobody", "capture", empty, "-o", tmp_path / "other.bvh", "--model=fast")
    fails("ends in .bvh", "capture", video, "-o", video)
    fails("not a video", "capture", photo, "-o", tmp_path / "other.bvh")
    fails("name a folder", "detect", video, "-o", tmp_path / "a.json")
    fails("name a folder", "recover", photo, "-o", photo)
    fails("No such file", "detect", tmp_path / "absent.jpg", "-o", out)
    fails("accurate or fast", "detect", photo, "-o", out, "--model=quick")
    fails("holds a Lifter, but a PoseMachine", "detect", photo, "-o", out, "--model", LIFTER_FILE)
    fails("size must be", "detect", photo, "-o", out, "--model=fast", "--size=99999")
    fails("Fetch https", "detect", photo, "-o", out, "--trunk", tmp_path)
    fails("x0 < x1", "recover", photo, "-o", out, "--box", 50, 50, 20, 90)
    fails("outside the picture", "recover", photo, "-o", out, "--box", 700, 0, 800, 90)
    assert sorted(tmp_path.iterdir()) == [photo, empty]


@pytest.mark.parametrize("kill", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_killed_command_leaves_only_whole_files(video, tmp_path, kill):
    command = [sys.executable, "-m", "meshgraph", "detect", video, "-o", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not any(tmp_path.glob("walk_*.json")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(kill)
        assert "Traceback" not in process.stderr.read()
    written = [p for p in tmp_path.iterdir() if kill == signal.SIGTERM or p.name[0] != "."]
    assert written and all(len(json.loads(path.read_text())["people"]) == 2 for path in written)


def test_recover_gives_metres_and_a_camera_onto_the_picture(body):
    frame, points = (x[50] for x in film())
    for boxes in (None, [3 * box_of(points)]):
        (person,) = meshgraph.recover(frame.resize((1920, 1080)), boxes)
        assert (
            np.array_equal(person.faces, body.faces) and 1.5 < np.ptp(person.vertices[:, 1]) < 1.9
        )
        assert np.allclose(person.joints, body.regressor.numpy() @ person.vertices, atol=1e-4)
        marks = body.with_joints("coco17").regressor.numpy() @ person.vertices
        assert np.allclose(person.camera.project(marks), person.keypoints, atol=0.05)
        assert error(person.keypoints, 3 * points) < 0.04
        true = walk("coco17")[50].numpy() * [1, -1, -1]
        assert (
            np.linalg.norm(marks - marks[11:13].mean(0) - true + true[11:13].mean(0), axis=1).mean()
            < 0.12
        )


def test_many_boxes_equal_one_at_a_time():
    boxes = [box_of(film()[1][50]) + 3 * i for i in range(6)]
    together, (last,) = (
        meshgraph.recover(film()[0][50], boxes),
        meshgraph.recover(film()[0][50], boxes[5]),
    )
    assert len(together) == 6 and np.array_equal(together[5].box, boxes[5])
    assert np.abs(together[5].vertices - last.vertices).mean() < 0.005


def test_recovers_files(video, tmp_path):
    two_people(15, 75).save(tmp_path / "pair.png")
    run("recover", tmp_path / "pair.png", "-o", tmp_path / "out", "--format=glb")
    assert len([*(tmp_path / "out").iterdir()]) == 5
    arrays, mesh = (
        np.load(tmp_path / "out/pair_person1.npz"),
        read_mesh(tmp_path / "out/pair_person1.glb"),
    )
    assert (
        np.allclose(mesh.pos, arrays["vertices"] * [1, -1, -1])
        and arrays["joint_names"][13] == "head"
    )
    run("recover", video, "-o", tmp_path / "film", "--format=none", "--model=fast")
    for number in range(2):  # each keeps their side of the picture
        places = [
            np.load(path)["camera_centre"][0]
            for path in (tmp_path / "film").glob(f"*_person{number}.npz")
        ]
        assert len(places) == 15 and len({x < 800 for x in places}) == 1
    assert Video(tmp_path / "film/walk_rendered.mp4").length == 17


@pytest.mark.parametrize(
    ("y", "confidence", "bottom"), [(900, 0.05, 210), (900, 0.8, 980), (280, 0.05, 298)]
)
def test_only_a_doubtful_keypoint_far_away_is_left_out_of_the_box(y, confidence, bottom):
    person = np.column_stack([np.full(17, 500), np.linspace(100, 200, 17), np.full(17, 0.9)])
    person[8] = 500, y, confidence
    assert boxes_around(person[None], (1000, 1000))[0, 3] == pytest.approx(bottom)
