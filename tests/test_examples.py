"""Each example in a small form. The quickstart and the lifter's have tests of their own."""

import re
import runpy
import sys

import pytest

from meshgraph.io import Video, read_bvh, read_image, read_mesh
from tests.processes import ROOT, quiet_python


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    def run(name, *args):
        if "." not in name:  # an example, which must be quiet in a process of its own
            return quiet_python(tmp_path, "-m", f"examples.{name}", *args)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_module(name, run_name="__main__")
        return capsys.readouterr().out

    return run


def numbers(pattern, text):
    return [float(number) for number in re.findall(pattern + r" *(\d+\.\d+)", text)]


def test_accelerate_gat(example):
    stock, fused = numbers("loss", example("accelerate_gat", "--steps", 4))
    assert fused == pytest.approx(stock, rel=1e-3) and stock < 2.64


def test_factorize_cnn(example):
    assert numbers("loaded", example("factorize_cnn", "--steps", 15))[0] < 0.7


def test_body_attention(example):
    errors = numbers("error", example("body_attention", "--steps", 60))
    assert errors[-1] < 0.6 * errors[0]


def test_lift_keypoints_runs_as_a_script(tmp_path):
    assert "90 of 90 frames" in quiet_python(tmp_path, ROOT / "examples/lift_keypoints.py")


def test_walking_film(example, tmp_path):
    pytest.importorskip("av")
    example("walking_film", "walk.mp4")
    assert Video(tmp_path / "walk.mp4").length == 90


def test_pictures_and_video(example, tmp_path):
    pytest.importorskip("timm"), pytest.importorskip("av")
    example("video_to_bvh")
    assert len(read_bvh(tmp_path / "walk/take.bvh").rotations) == 90
    assert 1.5 < numbers("is", example("photo_to_mesh"))[0] < 1.9
    assert read_mesh(tmp_path / "walk/person0.obj").num_nodes == 13718
    example("decoder_layers")
    assert read_image(tmp_path / "walk/layers.png").size == (4 * 320, 320)


def test_the_graph_attention_benchmark_takes_an_edge_list(example, tmp_path):
    (tmp_path / "My edges.CSV").write_text(
        "# roads\r\nfrom;to\r\n\r\n10;20\r\n20;7\r\n7;10\r\n", "utf-8-sig"
    )
    out = example("benchmarks.graph_attention", "My edges.CSV", "--no-compile", "--threads=2")
    assert (
        "| GATv2 | My edges.CSV | 3 | 6 |" in out
        and "n/a, SDPA: it scores by dot products only" in out
    )
    assert {path.suffix for path in (tmp_path / "benchmark-results").iterdir()} == {
        ".json",
        ".md",
        ".png",
    }
    (tmp_path / "bad.txt").write_text("1 2\n3\n")
    with pytest.raises(SystemExit, match=r"bad\.txt: line 2 does not start"):
        example("benchmarks.graph_attention", "bad.txt")
