"""``meshgraph detect``."""

import json
import signal
import subprocess
import sys
import time

import pytest

from meshgraph.io import Video, read_keypoints
from meshgraph.pipelines.lifting import LIFTER_FILE
from tests.cli.commands import assert_fails, run
from tests.photos import film
from tests.pipelines.keypoint_error import keypoint_error


def test_one_bad_file_does_not_lose_the_others(tmp_path, capsys):
    frames, _ = film()
    for name in ("a.jpg", "a.PNG", "z é.jpg"):
        frames[50].save(tmp_path / name)
    cut_short = (tmp_path / "a.jpg").read_bytes()[:900]
    (tmp_path / "m.jpg").write_bytes(cut_short)
    inputs = {path: path.read_bytes() for path in tmp_path.iterdir()}

    for _ in range(2):  # the second run finds the first one's outputs among its inputs
        assert_fails(
            "detect", tmp_path, "-o", tmp_path, "--model=fast", cause="1 of 4 files failed"
        )

    assert "m.jpg: it is damaged" in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in inputs.items())
    assert {path.name for path in tmp_path.iterdir() if path not in inputs} == {
        "a.jpg_keypoints.json",
        "a.jpg_rendered.jpg",
        "a.PNG_keypoints.json",
        "a.PNG_rendered.jpg",
        "z é_keypoints.json",
        "z é_rendered.jpg",
    }
    (person,) = json.loads((tmp_path / "z é_keypoints.json").read_text())["people"]
    assert len(person["pose_keypoints_2d"]) == 18 * 3
    assert person["hand_left_keypoints_2d"] == []


def test_a_videos_keypoints_feed_lift(video, tmp_path):
    run("detect", video, "-o", tmp_path, "--model=fast")

    keypoints = read_keypoints(tmp_path)
    assert keypoints.num_frames == 17
    assert keypoints.num_people == 2
    assert keypoints.layout == "coco18"
    assert Video(tmp_path / "walk_rendered.mp4").length == 17

    # In frame 7, the left half of the video is the film's frame 14, 2.5 times as large.
    poses = [keypoints.person(number)[7] for number in range(2)]
    poses = [keypoints.skeleton.convert(pose, "coco17", confidence=True) for pose in poses]
    left_hip = 11
    leftmost = min(poses, key=lambda pose: pose[left_hip, 0])
    _, true_keypoints = film()
    assert keypoint_error(leftmost, 2.5 * true_keypoints[14]) < 0.06


def test_refusals_give_a_cause_and_write_nothing(video, photo, tmp_path):
    out = tmp_path / "out"
    assert_fails("detect", photo, "-o", photo, cause="is the input")
    assert_fails("detect", video, "-o", tmp_path / "a.json", cause="name a folder")
    assert_fails("detect", tmp_path / "absent.jpg", "-o", out, cause="No such file")

    command = ["detect", photo, "-o", out]
    assert_fails(*command, "--model=quick", cause="accurate or fast")
    assert_fails(*command, "--model", LIFTER_FILE, cause="holds a Lifter, but a PoseMachine")
    assert_fails(*command, "--model=fast", "--size=99999", cause="size must be")
    assert_fails(*command, "--trunk", tmp_path, cause="Fetch https")
    assert list(tmp_path.iterdir()) == [photo]


@pytest.mark.parametrize("kill", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_killed_command_leaves_only_whole_files(video, tmp_path, kill):
    command = [sys.executable, "-m", "meshgraph", "detect", video, "-o", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not any(tmp_path.glob("walk_*.json")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(kill)
        assert "Traceback" not in process.stderr.read()

    written = list(tmp_path.iterdir())
    if kill == signal.SIGKILL:  # it gives no chance to remove hidden scratch files
        written = [path for path in written if not path.name.startswith(".")]
    assert written
    for path in written:
        assert len(json.loads(path.read_text())["people"]) == 2
