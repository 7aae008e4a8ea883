"""``meshgraph capture``."""

import pytest
from PIL import Image

from meshgraph.io import Video, read_bvh
from meshgraph.io.video import write_video
from tests.cli.commands import assert_fails, run


def test_each_person_gets_an_animation(video, tmp_path):
    run("capture", video, "-o", tmp_path / "take.bvh", "--model=fast")

    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"take.bvh", "take.person1.bvh", "take.preview.mp4"}

    for name in ("take.bvh", "take.person1.bvh"):
        animation = read_bvh(tmp_path / name)
        positions = animation.positions()
        assert len(positions) == 15
        assert animation.fps == pytest.approx(10)

        root_x = positions[:, 0, 0]
        assert 0.5 < root_x[-1] - root_x[0] < 1.4  # they walk 0.92 m to the right
        head_height = positions[:, animation.names.index("Head"), 1]
        assert (head_height > 1.2).all()

    preview = Video(tmp_path / "take.preview.mp4")
    assert preview.length == 17
    assert preview.fps == 10


def test_refusals_give_a_cause_and_write_nothing(video, photo, tmp_path):
    empty_video = tmp_path / "take.preview.mp4"  # the name that take.bvh's preview would get
    write_video(empty_video, [Image.new("RGB", (64, 48))] * 3, fps=10)

    assert_fails("capture", empty_video, "-o", tmp_path / "take.bvh", cause="is the input")
    output = tmp_path / "other.bvh"
    assert_fails("capture", empty_video, "-o", output, "--model=fast", cause="nobody")
    assert_fails("capture", video, "-o", video, cause="ends in .bvh")
    assert_fails("capture", photo, "-o", output, cause="not a video")
    assert sorted(tmp_path.iterdir()) == [photo, empty_video]
