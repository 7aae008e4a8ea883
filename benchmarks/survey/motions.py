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
from benchmarks.harness import Entry
from examples.lift_keypoints import walking_keypoints
from examples.walking_film import to_pixels
from meshgraph.datasets import MocapPoses
from meshgraph.io import read_bvh, read_keypoints, write_bvh
from meshgraph.pipelines.lifting import load_lifter
from meshgraph.pipelines.motion import lift_track
from meshgraph.pipelines.rotation_fitting import fit_animation


def entries(scale: int, folder: Path) -> Iterator[Entry]:
    walk = pad(to_pixels(walking_keypoints())[..., :2], (0, 1), value=1)
    track = torch.cat([walk, walk.flip(0)] * 5 * scale).numpy()
    clip, bvh, size = folder / "clip.json", folder / "bvh" / "clip.bvh", f"{len(track):,} frames"
    poses = [{"image_id": t, "keypoints": pose.ravel().tolist()} for t, pose in enumerate(track)]
    clip.write_text(json.dumps(poses))

    floor = partial(json.loads, clip.read_bytes())
    yield "read_keypoints", size, partial(read_keypoints, clip), "json.loads", floor
    yield "lift_track", size, partial(lift_track, track), "lift", partial(meshgraph.lift, track)
    fit = partial(fit_animation, torch.from_numpy(lift_track(track).world))
    animation, numbers = fit(), np.random.default_rng(0).random((len(track), 69))
    yield "fit_animation", size, fit, "its forward kinematics", animation.positions
    call = partial(write_bvh, bvh, animation)
    yield "write_bvh", size, call, "np.savetxt", lambda: np.savetxt(io.BytesIO(), numbers, "%.4f")
    yield "read_bvh", size, partial(read_bvh, bvh), "pybvh", partial(pybvh.read_bvh_file, bvh)

    count = 200 * scale
    call = partial(MocapPoses(bvh.parent, augment=0.3).batch, 0, 1, count)
    forward = partial(load_lifter(), torch.rand(count, 17, 3))
    yield "MocapPoses.batch", f"{count:,} poses", call, "the lifter's forward", forward
