"""Rows for ``detect``, ``recover`` and ``meshgraph capture``, each beside the network inside it."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import meshgraph
from benchmarks.harness import beside
from benchmarks.timing import timed
from examples.walking_film import FPS, walking_frames
from meshgraph.io.video import write_video
from meshgraph.keypoints.grouping import group_people
from meshgraph.keypoints.part_maps import draw_maps
from meshgraph.models import PoseMachine
from meshgraph.pipelines.detection import THRESHOLD, load_detector
from meshgraph.pipelines.recovery import boxes_around, load_recoverer


def _crowd(picture: Any) -> Any:
    """Groups the ideal maps, at 656 x 368, of twenty people in two rows who overlap."""
    pose = PoseMachine.skeleton.named("coco17").convert(
        meshgraph.detect(picture)[0], "coco18", True
    )
    pose[:, :2] = (pose[:, :2] - np.nanmean(pose[:, :2], 0)) * 18 / np.ptp(pose[pose[:, 2] > 0, 1])
    people = np.stack(
        [pose + np.array([6 + 7.7 * x, 13 + 18 * y, 0]) for x in range(10) for y in range(2)]
    )
    limbs = PoseMachine.limbs.numpy()
    maps = draw_maps(people, np.full(20, 20), limbs, 46, 82)
    return functools.partial(group_people, maps[:18], maps[18:], limbs, THRESHOLD)


def picture_rows(quick: bool) -> Iterator[dict[str, Any]]:
    picture = next(itertools.islice(walking_frames(), 45, None))
    large = picture.resize((4608, 2592))
    for name in ("fast", "accurate"):
        machine = load_detector(name)
        seen = torch.rand(
            1,
            3,
            *(round(side / machine.stride / 2) * round(2 * machine.stride) for side in (288, 512)),
        )
        for image in [picture] if quick else [picture, large]:
            run = functools.partial(meshgraph.detect, image, name)
            yield beside(
                {"call": f"detect, {name}, {image.width}x{image.height}"},
                run,
                "its network",
                functools.partial(machine, seen),
            )
    frame = functools.partial(load_detector("fast"), torch.rand(1, 3, 368, 656))
    yield beside({"call": "grouping 20 people"}, _crowd(picture), "fast, 656x368", frame)
    model, boxes = load_recoverer(), boxes_around(meshgraph.detect(picture)[:1], picture.size)
    for count in [1] if quick else [1, 8]:
        run = functools.partial(meshgraph.recover, picture, boxes.repeat(count, 0))
        trunk = functools.partial(model.backbone, torch.rand(count, 3, model.size, model.size))
        yield beside(
            {"call": f"recover, {count} given {'box' if count == 1 else 'boxes'}"},
            run,
            "its backbone",
            trunk,
        )


def capture_rows(quick: bool) -> Iterator[dict[str, Any]]:
    """``meshgraph capture --model fast`` with its preview, in a new process."""
    walk = list(walking_frames())
    for frames in [90] if quick else [180, 1800]:
        with tempfile.TemporaryDirectory() as folder:
            film = Path(folder) / "walk.mp4"
            write_video(film, itertools.islice(itertools.cycle(walk + walk[::-1]), frames), FPS)
            command = [
                sys.executable,
                "-m",
                "meshgraph",
                "capture",
                film,
                "-o",
                film.with_suffix(".bvh"),
                "--model=fast",
            ]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            ms, (_, status, usage) = timed(functools.partial(os.wait4, process.pid, 0))
        if status:
            raise RuntimeError("meshgraph capture failed")
        yield {
            "case": {"frames": frames},
            "seconds": f"{ms / 1e3:.1f}",
            "peak_MB": usage.ru_maxrss // 1024,
        }
