"""The ``meshgraph lift`` command."""

import numpy as np
import pytest
import torch
from PIL import Image

from meshgraph import cli
from meshgraph.io import read_bvh
from tests.motions import filmed
from tests.pipelines.walk_error import limb_error
from tests.processes import ROOT, quiet_python


def test_the_example_writes_an_upright_unmirrored_animation(tmp_path):
    output = quiet_python(tmp_path, ROOT / "examples/lift_keypoints.py")
    assert output.count("Lifted person 0 of 1 (coco17), seen in 90 of 90 frames") == 1

    animation = read_bvh(tmp_path / "walk/walk.bvh")
    joints = dict(zip(animation.names, animation.positions().unbind(1), strict=True))
    assert (joints["Head"][:, 1] > joints["LeftFoot"][:, 1] + 1.2).all()

    left = joints["LeftUpLeg"] - joints["RightUpLeg"]
    up = joints["Head"] - joints["Hips"]
    travelled = joints["Hips"][-1:] - joints["Hips"][:1]
    assert (torch.cosine_similarity(torch.linalg.cross(left, up), travelled) > 0.7).all()

    assert limb_error(np.load(tmp_path / "walk/walk.npz")["world"]) < 50
    assert Image.open(tmp_path / "walk/walk.gif").n_frames == 90


@pytest.mark.parametrize("frames", [1, 2, 10])
def test_short_clips_in_every_output(tmp_path, frames):
    av = pytest.importorskip("av")
    np.save(tmp_path / "a.npy", filmed()[:frames])
    outputs = [f"-o{tmp_path}/b.{suffix}" for suffix in ("BVH", "NPZ", "png", "gif", "mp4")]
    cli.main(["lift", str(tmp_path / "a.npy"), "--fps=59.94", *outputs])
    assert len(list(tmp_path.iterdir())) == 1 + len(outputs)

    animation = read_bvh(tmp_path / "b.BVH")
    assert len(animation.rotations) == frames
    assert animation.fps == pytest.approx(59.94)
    with av.open(str(tmp_path / "b.mp4")) as video:
        assert len(list(video.decode())) == frames


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.npz -o a.npz", "it is the input"),
        ("a.npz -o b.bvh -o b.fbx", "ends in .bvh"),
        ("absent.json -o b.bvh", "absent.json"),
        ("a.npz -o b.bvh --person 1", "no person 1"),
        ("a.npz -o b.bvh --skeleton coco", "unknown skeleton"),
        ("a.npz -o b.bvh --fps 0", "fps must be"),
        ("a.npz -o b.bvh --checkpoint a.npz", "not a safetensors file"),
    ],
)
def test_the_command_names_what_is_wrong_and_writes_nothing(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    np.savez("a.npz", filmed())
    with pytest.raises(SystemExit, match=f"error: .*{message}"):
        cli.main(["lift", *words.split()])
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]
