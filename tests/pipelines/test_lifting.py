"""The bundled lifter, through the function and the command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import meshgraph
from meshgraph import cli
from meshgraph.graphs.layouts import LAYOUTS, LIMB_JOINTS
from meshgraph.io import read_bvh
from meshgraph.pipelines.lifting import LIFTER_FILE
from meshgraph.pipelines.motion import lift_track
from meshgraph.training.metrics import pa_mpjpe
from tests.motions import H36M, filmed, walk

ROOT = Path(__file__).parents[2]
LIMBS = [H36M.index(name) for name in LIMB_JOINTS]


def limb_error(joints):
    """Millimetres from the true walk. The alignment has no reflection, so left must stay left."""
    return 1e3 * pa_mpjpe(torch.as_tensor(joints).double()[:, LIMBS], walk()[:, LIMBS]).mean()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_lifts_a_walk_that_was_never_trained_on(layout):
    joints = meshgraph.lift(filmed(layout), layout)
    assert joints.shape == (90, 17, 3) and not joints[:, 0].any()
    assert limb_error(joints) < 50
    assert (joints[:, H36M.index("head"), 1] < -0.4).all()  # y is down
    assert LIFTER_FILE.stat().st_size < 4e6


def test_moving_or_scaling_the_image_changes_nothing():
    track = filmed()
    track[::3, 9] = 0
    expected = meshgraph.lift(track)
    for scale, shift in ((1e-4, 0), (37, -5e4), (1, 1e7)):
        np.testing.assert_allclose(
            meshgraph.lift(track * [scale, scale, 1] + [shift, -shift, 0]), expected, atol=1e-5
        )


def test_joints_that_rigs_disagree_on_do_not_matter():
    track = filmed("h36m17")
    expected = meshgraph.lift(track, "h36m17")
    track[:, [H36M.index(name) for name in ("pelvis", "spine", "thorax", "head")], :2] += 40
    np.testing.assert_array_equal(meshgraph.lift(track, "h36m17"), expected)


def test_missing_joints():
    unsure, absent = filmed(), filmed()[..., :2]
    unsure[:, [1, 7, 14]], absent[:, [1, 7, 14]] = [1e9, -5, 0], np.nan
    np.testing.assert_array_equal(meshgraph.lift(unsure), meshgraph.lift(absent))
    assert limb_error(meshgraph.lift(unsure)) < 65
    unsure[0, 8:] = 0
    assert np.isnan(meshgraph.lift(unsure)).any((1, 2)).tolist() == [True] + [False] * 89


def test_shapes_and_types():
    track = filmed()[:6]
    expected = meshgraph.lift(track)
    as_tensor = meshgraph.lift(torch.tensor(track).view(2, 3, 17, 3))
    np.testing.assert_allclose(as_tensor.view(6, 17, 3).numpy(), expected, atol=1e-6)
    np.testing.assert_allclose(meshgraph.lift(track[4, :, :2].tolist()), expected[4], atol=1e-6)
    assert meshgraph.lift(track[:0]).shape == (0, 17, 3)
    with pytest.raises(ValueError, match=r"\[\.\.\., 17, 2 or 3\], got \[90, 25, 3\]"):
        meshgraph.lift(filmed("body25"))


def test_root_motion_and_gaps():
    track = filmed()
    track[40:55] = 0
    motion, true = lift_track(track), walk()[:, 0].numpy()
    assert np.isfinite(motion.world).all() and motion.found.sum() == 75
    travelled, expected = motion.world[-1, 0] - motion.world[0, 0], true[-1] - true[0]
    assert travelled[0] == pytest.approx(expected[0], rel=0.15) and abs(travelled[1]) < 0.25
    assert travelled[2] == pytest.approx(expected[2], rel=0.5)
    assert np.median(motion.world[..., 1].min(1)) == pytest.approx(0.08, abs=0.06)


def test_a_jump_leaves_the_floor():
    height = np.maximum(0, 0.4 - 4.9 * (np.arange(90) / 30 - 1.5) ** 2)
    track = filmed()
    track[..., 1] -= 200 * height[:, None]  # pixels to the metre at this distance
    rise = lift_track(track).world[:, 0, 1] - lift_track(filmed()).world[:, 0, 1]
    np.testing.assert_allclose(rise, height, atol=0.06)


def test_the_example_writes_an_upright_unmirrored_animation(tmp_path):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/lift_keypoints.py"], cwd=tmp_path, text=True
    )
    assert output.count("Lifted person 0 of 1 (coco17), seen in 90 of 90 frames") == 1
    animation, arrays = read_bvh(tmp_path / "walk/walk.bvh"), np.load(tmp_path / "walk/walk.npz")
    at = dict(zip(animation.names, animation.positions().unbind(1), strict=True))
    assert (at["Head"][:, 1] > at["LeftFoot"][:, 1] + 1.2).all()
    facing = torch.linalg.cross(at["LeftUpLeg"] - at["RightUpLeg"], at["Head"] - at["Hips"])
    assert (torch.cosine_similarity(facing, at["Hips"][-1:] - at["Hips"][:1]) > 0.7).all()
    assert limb_error(arrays["world"]) < 50
    assert Image.open(tmp_path / "walk/walk.gif").n_frames == 90


@pytest.mark.parametrize("frames", [1, 2, 10])
def test_short_clips_in_every_output(tmp_path, frames):
    av = pytest.importorskip("av")
    np.save(tmp_path / "a.npy", filmed()[:frames])
    cli.main(
        [
            "lift",
            str(tmp_path / "a.npy"),
            "--fps=59.94",
            *(f"-o{tmp_path}/b.{s}" for s in ("BVH", "NPZ", "png", "gif", "mp4")),
        ]
    )
    assert len(list(tmp_path.iterdir())) == 6
    animation = read_bvh(tmp_path / "b.BVH")
    assert len(animation.rotations) == frames and animation.fps == pytest.approx(59.94)
    with av.open(str(tmp_path / "b.mp4")) as film:
        assert len(list(film.decode())) == frames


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


def test_help_needs_no_torch_and_a_missing_extra_is_named():
    def run(blocked, word):
        code = (
            f"import sys; sys.modules['{blocked}'] = None; from meshgraph.cli import main; "
            f"main(['{word}'])"
        )
        return subprocess.run(
            [sys.executable, "-c", code], cwd=ROOT, text=True, capture_output=True
        )

    assert "lift" in run("torch", "--help").stdout
    assert 'pip install ".[train]"' in run("lightning", "train").stderr
