"""Rows for ``detect``, ``recover`` and ``meshgraph capture``, each beside the network inside it."""

import functools
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import meshgraph
from benchmarks.harness import beside
from benchmarks.timing import timed
from examples.walking_film import FPS, walking_frames
from meshgraph.graphs import Skeleton
from meshgraph.io.video import write_video
from meshgraph.keypoints.grouping import group_people
from meshgraph.keypoints.part_maps import draw_maps
from meshgraph.models import PoseMachine
from meshgraph.pipelines.detection import load_detector
from meshgraph.pipelines.pose_machine_detector import THRESHOLD
from meshgraph.pipelines.recovery import boxes_around, load_recoverer

type Row = dict[str, Any]


def picture_rows(quick: bool) -> Iterator[Row]:
    """Each network is timed as the pipelines load it, which is accelerated."""
    picture = next(itertools.islice(walking_frames(), 45, None))
    yield from _detect_rows(picture, quick)
    yield _grouping_row(picture)
    yield from _recover_rows(picture, quick)


def _detect_rows(picture: Image.Image, quick: bool) -> Iterator[Row]:
    images = [picture] if quick else [picture, picture.resize((4608, 2592))]
    for preset in ("fast", "accurate"):
        # detect scales a 16:9 picture to the whole cells that are nearest to 512 x 288.
        machine = load_detector(preset)
        cell_side = round(2 * machine.stride)
        height, width = (round(side / cell_side) * cell_side for side in (288, 512))
        network = functools.partial(machine, torch.rand(1, 3, height, width))

        for image in images:
            labels = {"call": f"detect, {preset}, {image.width}x{image.height}"}
            detect = functools.partial(meshgraph.detect, image, preset)
            yield beside(labels, detect, "its network", network)


def _grouping_row(picture: Image.Image) -> Row:
    network = functools.partial(load_detector("fast"), torch.rand(1, 3, 368, 656))
    return beside({"call": "grouping 20 people"}, _group_crowd(picture), "fast, 656x368", network)


def _group_crowd(picture: Image.Image) -> Callable[[], np.ndarray]:
    """A call that groups the ideal maps of twenty people in two rows who overlap.

    Lengths are in cells of the 82 x 46 maps of a 656 x 368 picture.
    """
    person_height = 18
    detected = meshgraph.detect(picture)[0]
    pose = Skeleton.named("coco17").convert(detected, "coco18", confidence=True)
    _, y, confidence = pose.T
    detected_height = np.ptp(y[confidence > 0])
    centred = pose[:, :2] - np.nanmean(pose[:, :2], axis=0)
    pose[:, :2] = centred * person_height / detected_height

    places = itertools.product(range(10), range(2))
    offsets = [(6 + 7.7 * column, 13 + person_height * row, 0) for column, row in places]
    people = pose + np.array(offsets)[:, None]
    sizes = np.full(len(people), 20)

    limbs = PoseMachine.limbs.numpy()
    maps = draw_maps(people, sizes, limbs, height=46, width=82)
    heatmaps, fields = np.split(maps, [len(PoseMachine.skeleton)])
    return functools.partial(group_people, heatmaps, fields, limbs, THRESHOLD)


def _recover_rows(picture: Image.Image, quick: bool) -> Iterator[Row]:
    model = load_recoverer()
    box = boxes_around(meshgraph.detect(picture)[:1], picture.size)
    for count in [1] if quick else [1, 8]:
        labels = {"call": f"recover, {count} given {'box' if count == 1 else 'boxes'}"}
        recover = functools.partial(meshgraph.recover, picture, box.repeat(count, axis=0))
        backbone = functools.partial(model.backbone, torch.rand(count, 3, model.size, model.size))
        yield beside(labels, recover, "its backbone", backbone)


# A process inherits its parent's peak memory, so a small one starts the command.
_PRINT_PEAK_KILOBYTES = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def capture_rows(quick: bool) -> Iterator[Row]:
    """``meshgraph capture --model fast`` with its preview, in a new process."""
    walk = list(walking_frames())
    for num_frames in [90] if quick else [180, 1800]:
        with tempfile.TemporaryDirectory() as folder:
            film = Path(folder) / "walk.mp4"
            back_and_forth = itertools.cycle(walk + walk[::-1])
            write_video(film, itertools.islice(back_and_forth, num_frames), FPS)

            arguments = ["capture", film, "-o", film.with_suffix(".bvh"), "--model=fast"]
            command = [sys.executable, "-m", "meshgraph", *arguments]
            launcher = [sys.executable, "-c", _PRINT_PEAK_KILOBYTES, *command]
            milliseconds, kilobytes = timed(functools.partial(subprocess.check_output, launcher))

        yield {
            "case": {"frames": num_frames},
            "seconds": f"{milliseconds / 1e3:.1f}",
            "peak_MB": int(kilobytes) // 1024,
        }
