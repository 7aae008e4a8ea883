"""Cases for ``meshgraph.lift`` and the ``meshgraph lift`` command."""

import copy
import functools
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear

import meshgraph
from benchmarks.dense_sgat import DenseSGATNet
from benchmarks.harness import Case
from benchmarks.timing import timed
from examples.lift_keypoints import FPS, walking_keypoints
from meshgraph.nn import SemanticGraphConv
from meshgraph.ops.linear import linear
from meshgraph.pipelines.lifting import load_lifter

_FLOOR_ROWS = 2048  # at a time, so that the products run from the cache


def _pixels(frames: int) -> Tensor:
    """The example's walk, there and back again."""
    walk = walking_keypoints()[..., :2] * torch.tensor([200, -200]) + 600
    walk = torch.cat([walk, walk.flip(0)])
    return walk[torch.arange(frames) % len(walk)] + torch.randn(frames, 17, 2)


def _case(poses: int) -> Case:
    lifter, pixels = load_lifter(), _pixels(poses)
    dense = copy.deepcopy(lifter)
    dense.net = DenseSGATNet(dense.net, "bmm").eval()
    matrices = [m.weight.flatten(1).T for m in lifter.modules() if isinstance(m, SemanticGraphConv)]
    whole = [m.weight for m in lifter.context.modules() if isinstance(m, Linear)]
    poses_at_once = [len(rows) for rows in torch.arange(poses).split(_FLOOR_ROWS)]
    counts = [len(rows) for rows in torch.arange(17 * poses).split(_FLOOR_ROWS)]
    inputs = {m.shape[1]: torch.randn(counts[0], m.shape[1]) for m in (*matrices, *whole)}

    def products() -> Tensor:
        for sizes, weights in ((poses_at_once, whole), (counts, matrices)):
            for count, matrix in itertools.product(sizes, weights):
                out = linear(inputs[matrix.shape[1]][:count], matrix)
        return out

    contenders = {
        "meshgraph": lambda: functools.partial(meshgraph.lift, pixels),
        "dense bmm": lambda: functools.partial(meshgraph.lift, pixels, model=dense),
    }
    return Case({"poses": poses}, contenders, floor=products)


def lift_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    yield from map(_case, [1] if quick else [1, 256, 10_000])


def command_rows(quick: bool) -> Iterator[dict[str, Any]]:
    """From AlphaPose's JSON to BVH, in a new process."""
    for frames in [100] if quick else [100, 10_000, 100_000]:
        poses = torch.nn.functional.pad(_pixels(frames), (0, 1), value=0.9).flatten(1).tolist()
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "keypoints.json"
            source.write_text(
                json.dumps([{"image_id": t, "keypoints": p} for t, p in enumerate(poses)])
            )
            command = [
                sys.executable,
                "-m",
                "meshgraph",
                "lift",
                str(source),
                "-o",
                f"{folder}/a.bvh",
            ]
            seconds = timed(functools.partial(subprocess.check_output, command))[0] / 1e3
        yield {
            "case": {"frames": frames},
            "seconds": f"{seconds:.1f}",
            "share_of_the_clip": f"{seconds * FPS / frames:.1%}",
        }
