"""Videos as cameras and phones really save them."""

import math
import struct
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from meshgraph.io import Video
from meshgraph.io.video import write_video
from tests.io.pictures import RGB, assert_shows

av = pytest.importorskip("av")


def set_display_rotation(path, degrees_clockwise):
    """Overwrites the matrix in the track's header, as a phone sets it."""
    angle = math.radians(degrees_clockwise)
    cos = round(math.cos(angle)) << 16  # fixed point, with 16 bits of fraction
    sin = round(math.sin(angle)) << 16

    content = bytearray(path.read_bytes())
    matrix_start = content.index(b"tkhd") + 44
    struct.pack_into(">5i", content, matrix_start, cos, sin, 0, -sin, cos)
    path.write_bytes(content)


@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
def test_a_video_keeps_its_rate_and_is_upright(tmp_path, quarter_turns):
    path = tmp_path / "clip é.MOV"
    turned = Image.fromarray(np.rot90(RGB, quarter_turns))
    write_video(path, [turned] * 5, fps=30000 / 1001)
    set_display_rotation(path, 90 * quarter_turns)

    clip = Video(path)
    assert clip.size == (32, 24)
    assert clip.length == 5
    assert clip.fps == pytest.approx(29.97, abs=0.01)

    frames = list(clip.frames())
    assert len(frames) == 5
    for frame in frames:
        assert_shows(frame, RGB, tolerance=6)
    assert next(clip.frames(longest=16)).size == (16, 12)


def test_wide_pixels_are_made_square(tmp_path):
    path = tmp_path / "a.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, width=32, height=24)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(RGB)))
        container.mux(stream.encode())

    clip = Video(path)
    assert clip.size == (48, 24)
    assert next(clip.frames()).size == (48, 24)


def test_what_is_no_video_is_named_and_playlists_are_not_followed(tmp_path):
    whole = tmp_path / "whole.mp4"
    write_video(whole, [Image.fromarray(RGB)] * 5, fps=25)
    cut_short = whole.read_bytes()[:300]
    playlist = b"ffconcat version 1.0\nfile whole.mp4\n"

    for content in (b"", b"words", cut_short, playlist):
        (tmp_path / "bad.mp4").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad\.mp4: it is not a video"):
            Video(tmp_path / "bad.mp4")


def test_a_cameras_latin1_tags_do_not_matter(tmp_path):
    path = tmp_path / "a.mp4"
    write_video(path, [Image.new("RGB", (16, 16))] * 3, fps=25)
    content = path.read_bytes()
    assert b"VideoHandler" in content
    path.write_bytes(content.replace(b"VideoHandler", "VidéoHandler".encode("latin1")))

    assert len(list(Video(path).frames())) == 3
