"""Cases for ``meshgraph.lift`` and the ``meshgraph lift`` command."""

import copy
import functools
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
from benchmarks.harness import Case, Run
from benchmarks.timing import timed
from examples.lift_keypoints import FPS, walking_keypoints
from meshgraph.models import Lifter
from meshgraph.nn import SemanticGraphConv
from meshgraph.ops.linear import linear
from meshgraph.pipelines.lifting import load_lifter

_FLOOR_ROWS = 2048  # rows multiplied at a time, so that the products run from the cache


def _pixels(num_frames: int) -> Tensor:
    """``[num_frames, 17, 2]``: the example's walk, there and back again, with a pixel of noise."""
    walk = walking_keypoints()[..., :2] * torch.tensor([200, -200]) + 600
    walk = torch.cat([walk, walk.flip(0)])
    return walk[torch.arange(num_frames) % len(walk)] + torch.randn(num_frames, 17, 2)


def _matrix_products(lifter: Lifter, num_poses: int) -> Run:
    """A call that does the lifter's matrix products, and nothing else."""
    products = []  # each as its number of rows and its weight [out, in]
    for module in lifter.modules():
        if isinstance(module, Linear):
            products.append((num_poses, module.weight))
        elif isinstance(module, SemanticGraphConv):
            products.append((num_poses * module.num_nodes, module.weight.flatten(1).T))
    widths = {weight.shape[1] for _, weight in products}
    inputs = {width: torch.randn(_FLOOR_ROWS, width) for width in widths}

    def run() -> Tensor:
        for rows, weight in products:
            x = inputs[weight.shape[1]]
            for first_row in range(0, rows, _FLOOR_ROWS):
                out = linear(x[: rows - first_row], weight)
        return out

    return run


def _case(num_poses: int) -> Case:
    pixels = _pixels(num_poses)
    lifter = load_lifter()
    dense = copy.deepcopy(lifter)
    dense.net = DenseSGATNet(dense.net, "bmm").eval()

    contenders = {
        "meshgraph": lambda: functools.partial(meshgraph.lift, pixels),
        "dense bmm": lambda: functools.partial(meshgraph.lift, pixels, model=dense),
    }
    return Case({"poses": num_poses}, contenders, floor=_matrix_products(lifter, num_poses))


def lift_cases(device: torch.device, quick: bool) -> Iterator[Case]:
    for num_poses in [1] if quick else [1, 256, 10_000]:
        yield _case(num_poses)


def _write_alphapose_json(path: Path, num_frames: int) -> None:
    # The third channel is the confidence.
    keypoints = torch.nn.functional.pad(_pixels(num_frames), (0, 1), value=0.9)
    poses = keypoints.flatten(1).tolist()
    detections = [{"image_id": frame, "keypoints": pose} for frame, pose in enumerate(poses)]
    path.write_text(json.dumps(detections))


def command_rows(quick: bool) -> Iterator[dict[str, Any]]:
    """From AlphaPose's JSON to BVH, in a new process."""
    for num_frames in [100] if quick else [100, 10_000, 100_000]:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "keypoints.json"
            _write_alphapose_json(source, num_frames)
            arguments = ["lift", str(source), "-o", f"{folder}/a.bvh"]
            command = [sys.executable, "-m", "meshgraph", *arguments]
            milliseconds, _ = timed(functools.partial(subprocess.check_output, command))

        seconds = milliseconds / 1e3
        yield {
            "case": {"frames": num_frames},
            "seconds": f"{seconds:.1f}",
            "share_of_the_clip": f"{seconds * FPS / num_frames:.1%}",
        }
