"""From a keypoint file to a BVH file, step by step, and the lifter's training data."""

import io
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pybvh
import torch
from torch.nn.functional import pad

import meshgraph
from benchmarks.survey.entry import Entry
from examples.lift_keypoints import walking_keypoints
from examples.walking_film import to_pixels
from meshgraph.datasets import MocapPoses
from meshgraph.io import read_bvh, read_keypoints, write_bvh
from meshgraph.pipelines.lifting import load_lifter
from meshgraph.pipelines.motion import lift_track
from meshgraph.pipelines.rotation_fitting import fit_animation


def entries(scale: int, folder: Path) -> Iterator[Entry]:
    xy = to_pixels(walking_keypoints())[..., :2]
    walk = pad(xy, (0, 1), value=1)  # with a confidence of 1
    track = torch.cat([walk, walk.flip(0)] * 5 * scale).numpy()
    size = f"{len(track):,} frames"
    poses = [{"image_id": t, "keypoints": pose.ravel().tolist()} for t, pose in enumerate(track)]
    clip = folder / "clip.json"
    clip.write_text(json.dumps(poses))
    yield Entry(
        name="read_keypoints",
        size=size,
        call=partial(read_keypoints, clip),
        baseline_name="json.loads",
        baseline=partial(json.loads, clip.read_bytes()),
    )
    yield Entry(
        name="lift_track",
        size=size,
        call=partial(lift_track, track),
        baseline_name="lift",
        baseline=partial(meshgraph.lift, track),
    )

    joints_3d = torch.from_numpy(lift_track(track).world)
    animation = fit_animation(joints_3d)
    yield Entry(
        name="fit_animation",
        size=size,
        call=partial(fit_animation, joints_3d),
        baseline_name="its forward kinematics",
        baseline=animation.positions,
    )

    bvh = folder / "bvh" / "clip.bvh"
    channels = np.random.default_rng(0).random((len(track), 69))
    yield Entry(
        name="write_bvh",
        size=size,
        call=partial(write_bvh, bvh, animation),
        baseline_name="np.savetxt",
        baseline=lambda: np.savetxt(io.BytesIO(), channels, "%.4f"),
    )
    yield Entry(
        name="read_bvh",
        size=size,
        call=partial(read_bvh, bvh),
        baseline_name="pybvh",
        baseline=partial(pybvh.read_bvh_file, bvh),
    )

    count = 200 * scale
    yield Entry(
        name="MocapPoses.batch",
        size=f"{count:,} poses",
        call=partial(MocapPoses(bvh.parent, augment=0.3).batch, seed=0, step=1, size=count),
        baseline_name="the lifter's forward",
        baseline=partial(load_lifter(), torch.rand(count, 17, 3)),
    )
