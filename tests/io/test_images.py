"""Photos and videos as people really save them."""

import struct
import zlib
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from meshgraph.io import Video, read_image
from meshgraph.io.images import write_image
from meshgraph.io.video import write_video

GREY = np.add.outer(np.arange(0, 120, 5), np.arange(0, 128, 4)).astype("u1")  # 24 x 32
RGB = np.stack([GREY, GREY[::-1], 255 - GREY], -1)


def close(image, expected, most=0):
    return image.mode == "RGB" and np.abs(np.asarray(image).astype(int) - expected).mean() <= most


@pytest.mark.parametrize("orientation, stored", [(3, 2), (6, 1), (8, 3)])
def test_a_phones_rotation(tmp_path, orientation, stored):
    exif = Image.Exif()
    exif[0x112], exif[0x10F] = orientation, "camera"
    Image.fromarray(np.rot90(RGB, stored)).save(tmp_path / "Füße 1.JPG", exif=exif, quality=98)
    with Image.open(tmp_path / "Füße 1.JPG") as opened:
        assert close(read_image(opened), RGB, 3)
    image = read_image(tmp_path / "Füße 1.JPG")
    assert close(image, RGB, 3)
    write_image(tmp_path / "out.jpg", image)
    with Image.open(tmp_path / "out.jpg") as written:
        assert not written.getexif()


@pytest.mark.parametrize(
    "name, pixels",
    [
        ("a.png", GREY),
        ("a.png", GREY * np.uint16(257)),
        ("a.tif", GREY * np.uint16(257)),
        ("a.tif", (GREY / 255).astype("f4")),
    ],
)
def test_greyscale_of_any_depth(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    assert close(read_image(tmp_path / name), GREY[..., None]) and close(
        read_image(pixels), GREY[..., None]
    )


def test_alpha_palettes_cmyk_and_arrays(tmp_path):
    rgba = np.dstack([RGB, np.full_like(GREY, 255)])
    rgba[:5, :, 3] = 0
    Image.fromarray(rgba).save(tmp_path / "alpha.png")
    assert close(read_image(tmp_path / "alpha.png"), np.where(rgba[..., 3:] > 0, RGB, 128))
    for mode, name in (("CMYK", "a.jpg"), ("P", "a.gif"), ("RGB", "misnamed.png")):
        Image.fromarray(RGB).convert(mode).save(tmp_path / name, {"misnamed.png": "BMP"}.get(name))
        assert close(read_image(tmp_path / name), RGB, 16)
    assert all(
        close(read_image(x), RGB)
        for x in (RGB / 255, RGB.astype(float), RGB.astype(int), RGB[::-1][::-1])
    )
    for bad, cause in (
        (RGB.transpose(2, 0, 1), "shape"),
        (RGB - 99.0, "values"),
        (RGB * np.nan, "values"),
        (RGB[:0], "pixels"),
    ):
        with pytest.raises(ValueError, match=cause):
            read_image(bad)


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"huge\.png.*limit"):
        read_image(path)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    st.sampled_from(["jpg", "png", "tif", "gif", "bmp"]),
    st.floats(0, 1),
    st.binary(max_size=8),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_picture_is_read_or_named(tmp_path, suffix, place, junk, cut):
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}")
    data = path.read_bytes()
    at = int(place**3 * len(data))
    path.write_bytes(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
    try:
        assert read_image(path).mode == "RGB"
    except ValueError as error:
        assert path.name in str(error)


@pytest.fixture
def av():
    return pytest.importorskip("av")


def turned(path, degrees):
    """Sets the track's display matrix, as a phone does."""
    data = bytearray(path.read_bytes())
    cos, sin = (round(f(np.radians(degrees))) << 16 for f in (np.cos, np.sin))
    at = data.index(b"tkhd") + 44
    data[at : at + 20] = struct.pack(">5i", cos, sin, 0, -sin, cos)
    path.write_bytes(data)


@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_a_video_keeps_its_rate_and_is_upright(av, tmp_path, turns):
    write_video(
        path := tmp_path / "clip é.MOV", [Image.fromarray(np.rot90(RGB, turns))] * 5, 30000 / 1001
    )
    turned(path, 90 * turns)  # the matrix turns clockwise
    clip = Video(path)
    assert (clip.size, clip.length, clip.fps) == ((32, 24), 5, pytest.approx(29.97, abs=0.01))
    assert [close(frame, RGB, 6) for frame in clip.frames()] == [True] * 5
    assert next(clip.frames(16)).size == (16, 12)


def test_wide_pixels_are_made_square(av, tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=32, height=24)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(RGB)), *stream.encode()])
    assert (
        Video(tmp_path / "a.mp4").size == next(Video(tmp_path / "a.mp4").frames()).size == (48, 24)
    )


def test_what_is_no_video_is_named_and_playlists_are_not_followed(av, tmp_path):
    write_video(whole := tmp_path / "whole.mp4", [Image.fromarray(RGB)] * 5, 25)
    for content in (
        b"",
        b"words",
        whole.read_bytes()[:300],
        b"ffconcat version 1.0\nfile whole.mp4\n",
    ):
        (tmp_path / "bad.mp4").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad\.mp4: it is not a video"):
            Video(tmp_path / "bad.mp4")


def test_a_cameras_latin1_tags_do_not_matter(av, tmp_path):
    write_video(path := tmp_path / "a.mp4", [Image.new("RGB", (16, 16))] * 3, 25)
    assert b"VideoHandler" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", "VidéoHandler".encode("latin1")))
    assert len(list(Video(path).frames())) == 3
