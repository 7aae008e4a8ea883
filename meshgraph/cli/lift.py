"""``meshgraph lift``: from a detector's files to animation files."""

import importlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from meshgraph.graphs import Skeleton
from meshgraph.io import read_keypoints, write_bvh
from meshgraph.io.arrays import write_arrays
from meshgraph.pipelines.lifting import load_lifter
from meshgraph.pipelines.motion import Motion, lift_track
from meshgraph.pipelines.rotation_fitting import fit_animation
from meshgraph.viz import preview

_SUFFIXES = (".bvh", ".npz", *preview.SUFFIXES)


def _check_outputs(source: Path, outputs: Sequence[Path]) -> None:
    """Before any work is done."""
    for output in outputs:
        if output.suffix.lower() not in _SUFFIXES or output.is_dir():
            raise ValueError(
                f"cannot write {output}: an output is a file that ends in {', '.join(_SUFFIXES)}"
            )
        if output.exists() and output.samefile(source):
            raise ValueError(f"cannot write {output}: it is the input")
        if output.suffix.lower() == ".mp4":
            importlib.import_module("av")


def _write_arrays(path: Path, motion: Motion, track: np.ndarray, layout: Skeleton) -> None:
    write_arrays(
        path,
        joints=motion.joints.astype("f4"),
        world=motion.world.astype("f4"),
        names=Skeleton.named("h36m17").names,
        found=motion.found,
        fps=motion.fps,
        keypoints=track.astype("f4"),
        keypoint_names=layout.names,
    )


def lift_files(
    source: Path,
    outputs: Sequence[Path],
    skeleton: str | None = None,
    person: int = 0,
    fps: float = 30.0,
    distance: float = 5.0,
    smoothing: float = 1.0,
    checkpoint: Path | None = None,
) -> str:
    """Writes each output, by its suffix, and returns a summary for the user."""
    _check_outputs(source, outputs)
    lifter, keypoints = load_lifter(checkpoint), read_keypoints(source, skeleton)
    track, layout = keypoints.person(person), keypoints.skeleton
    motion = lift_track(track, layout, fps, distance, smoothing, lifter)
    for output in outputs:
        if output.suffix.lower() == ".bvh":
            write_bvh(output, fit_animation(torch.from_numpy(motion.world), fps))
        elif output.suffix.lower() == ".npz":
            _write_arrays(output, motion, track, layout)
        else:
            preview.save_preview(output, track, layout, motion.world, fps)
    return (
        f"Lifted person {person} of {keypoints.num_people} ({keypoints.layout}), seen in "
        f"{motion.found.sum():,} of {len(track):,} frames at {fps:g} fps, "
        f"to {', '.join(map(str, outputs))}"
    )
