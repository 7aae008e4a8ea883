"""``meshgraph.detect`` with the bundled weights."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import meshgraph
from tests.photos import film, two_people
from tests.pipelines.keypoint_error import keypoint_error

pytestmark = pytest.mark.parametrize("preset", ["fast", "accurate"])


def save_as_a_phone_does(picture, path):
    """On its side, with a tag that says to turn it back."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.rotate(90, expand=True).save(path, exif=exif)
    return path


def test_keypoints_are_in_the_pictures_own_pixels(preset, tmp_path):
    frames, keypoints = film()
    frame = frames[50]
    phone_photo = save_as_a_phone_does(frame.resize((1920, 1080)), tmp_path / "phone.jpg")

    for image, zoom in [(np.asarray(frame), 1), (frame.convert("L"), 1), (phone_photo, 3)]:
        people = meshgraph.detect(image, preset)
        assert people.shape == (1, 17, 3)
        assert keypoint_error(people[0], zoom * keypoints[50]) < 0.06


def test_two_people(preset):
    assert len(meshgraph.detect(two_people(15, 75), preset)) == 2


def test_a_picture_with_nobody_in_it(preset):
    frames, _ = film()
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    pictures = {
        "black": np.zeros_like(noise),
        "white": np.full_like(noise, 255),
        "noise": noise,
        "one pixel": noise[:1, :1],
        "a long strip": noise[:2].repeat(9, axis=1),
        "an empty room": frames[0].crop((300, 0, 640, 360)),
    }
    for name, picture in pictures.items():
        assert meshgraph.detect(picture, preset).shape == (0, 17, 3), name
