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
    lifter = load_lifter(checkpoint)
    keypoints = read_keypoints(source, skeleton)
    track = keypoints.person(person)
    layout = keypoints.skeleton
    motion = lift_track(track, layout, fps, distance=distance, smoothing=smoothing, model=lifter)

    for output in outputs:
        match output.suffix.lower():
            case ".bvh":
                write_bvh(output, fit_animation(torch.from_numpy(motion.world), fps))
            case ".npz":
                _write_npz(output, motion, track, layout)
            case _:
                preview.save_preview(output, track, layout, motion.world, fps)

    output_names = ", ".join(map(str, outputs))
    return (
        f"Lifted person {person} of {keypoints.num_people} ({keypoints.layout}), seen in "
        f"{motion.found.sum():,} of {len(track):,} frames at {fps:g} fps, to {output_names}"
    )


def _check_outputs(source: Path, outputs: Sequence[Path]) -> None:
    """Raises, before any work is done, if an output could not be written."""
    for output in outputs:
        suffix = output.suffix.lower()
        if suffix not in _SUFFIXES or output.is_dir():
            raise ValueError(
                f"cannot write {output}: an output is a file that ends in {', '.join(_SUFFIXES)}"
            )
        if output.exists() and output.samefile(source):
            raise ValueError(f"cannot write {output}: it is the input")
        if suffix == ".mp4":
            importlib.import_module("av")  # it is an extra, and may be missing


def _write_npz(path: Path, motion: Motion, track: np.ndarray, layout: Skeleton) -> None:
    write_arrays(
        path,
        joints=motion.joints.astype(np.float32),
        world=motion.world.astype(np.float32),
        names=Skeleton.named("h36m17").names,
        found=motion.found,
        fps=motion.fps,
        keypoints=track.astype(np.float32),
        keypoint_names=layout.names,
    )
