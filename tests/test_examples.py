"""Each example in a small form. The quickstart and the lifter's have tests of their own."""

import re

import pytest

from meshgraph.io import Video, read_bvh, read_image, read_mesh
from tests.processes import ROOT, quiet_python


@pytest.fixture
def example(tmp_path):
    """Runs an example in ``tmp_path`` and gives what it prints. It must show no warning."""

    def run(name, *args):
        return quiet_python(tmp_path, "-m", f"examples.{name}", *args)

    return run


def numbers_after(word, text):
    return [float(number) for number in re.findall(rf"{word} *(\d+\.\d+)", text)]


def test_accelerate_gat(example):
    stock, accelerated = numbers_after("loss", example("accelerate_gat", "--steps", 4))
    assert accelerated == pytest.approx(stock, rel=1e-3)
    assert stock < 2.64  # the loss of guessing among 14 parts


def test_factorize_cnn(example):
    (error,) = numbers_after("loaded", example("factorize_cnn", "--steps", 15))
    assert error < 0.7


def test_body_attention(example):
    errors = numbers_after("error", example("body_attention", "--steps", 60))
    assert errors[-1] < 0.6 * errors[0]


def test_lift_keypoints_runs_as_a_script(tmp_path):
    assert "90 of 90 frames" in quiet_python(tmp_path, ROOT / "examples/lift_keypoints.py")


def test_walking_film(example, tmp_path):
    pytest.importorskip("av")
    example("walking_film", "walk.mp4")
    assert Video(tmp_path / "walk.mp4").length == 90


def test_video_to_bvh(example, tmp_path):
    pytest.importorskip("timm")
    pytest.importorskip("av")
    example("video_to_bvh")
    assert len(read_bvh(tmp_path / "walk/take.bvh").rotations) == 90


def test_photo_to_mesh(example, tmp_path):
    pytest.importorskip("timm")
    height = numbers_after("is", example("photo_to_mesh"))[0]
    assert 1.5 < height < 1.9
    assert read_mesh(tmp_path / "walk/person0.obj").num_nodes == 13718


def test_decoder_layers(example, tmp_path):
    pytest.importorskip("timm")
    example("decoder_layers")
    assert read_image(tmp_path / "walk/layers.png").size == (4 * 320, 320)
