"""Photos as people really save them."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from meshgraph.io import read_image
from meshgraph.io.images import write_image
from tests.io.pictures import GREY, RGB, assert_shows


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_phones_rotation(tmp_path, orientation, quarter_turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.Make] = "camera"
    path = tmp_path / "Füße 1.JPG"
    Image.fromarray(np.rot90(RGB, quarter_turns)).save(path, exif=exif, quality=98)

    with Image.open(path) as opened:
        assert_shows(read_image(opened), RGB, tolerance=3)
    image = read_image(path)
    assert_shows(image, RGB, tolerance=3)

    write_image(tmp_path / "out.jpg", image)
    with Image.open(tmp_path / "out.jpg") as written:
        assert not written.getexif()


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", GREY),
        ("a.png", GREY * np.uint16(257)),
        ("a.tif", GREY * np.uint16(257)),
        ("a.tif", (GREY / 255).astype(np.float32)),
    ],
)
def test_greyscale_of_any_depth(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    assert_shows(read_image(tmp_path / name), GREY[..., None])
    assert_shows(read_image(pixels), GREY[..., None])


def test_transparent_pixels_become_grey(tmp_path):
    alpha = np.full_like(GREY, 255)
    alpha[:5] = 0
    Image.fromarray(np.dstack([RGB, alpha])).save(tmp_path / "alpha.png")
    assert_shows(read_image(tmp_path / "alpha.png"), np.where(alpha[..., None] > 0, RGB, 128))


@pytest.mark.parametrize(
    ("mode", "name", "file_format"),
    [("CMYK", "a.jpg", "JPEG"), ("P", "a.gif", "GIF"), ("RGB", "misnamed.png", "BMP")],
)
def test_cmyk_palettes_and_wrong_suffixes(tmp_path, mode, name, file_format):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name, file_format)
    assert_shows(read_image(tmp_path / name), RGB, tolerance=16)


@pytest.mark.parametrize(
    "array",
    [RGB / 255, RGB.astype(float), RGB.astype(int), RGB[::-1][::-1]],
    ids=["floats to 1", "floats to 255", "wide integers", "a view"],
)
def test_arrays(array):
    assert_shows(read_image(array), RGB)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (RGB.transpose(2, 0, 1), "shape"),
        (RGB - 99.0, "values"),
        (RGB * np.nan, "values"),
        (RGB[:0], "pixels"),
    ],
)
def test_bad_arrays_are_refused(array, cause):
    with pytest.raises(ValueError, match=cause):
        read_image(array)


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)  # the header's width and height
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))  # and its checksum
    path.write_bytes(content)

    with pytest.raises(ValueError, match=r"huge\.png.*limit"):
        read_image(path)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    suffix=st.sampled_from(["jpg", "png", "tif", "gif", "bmp"]),
    place=st.floats(0, 1),
    junk=st.binary(max_size=8),
    cut_short=st.booleans(),
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_picture_is_read_or_named(tmp_path, suffix, place, junk, cut_short):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(RGB).save(path)
    content = path.read_bytes()
    start = int(place**3 * len(content))  # mostly in the header
    rest = b"" if cut_short else content[start + len(junk) :]
    path.write_bytes(content[:start] + junk + rest)

    try:
        assert read_image(path).mode == "RGB"
    except ValueError as error:
        assert path.name in str(error)
