"""Writes a BVH file."""

import os
import re

import numpy as np
import torch
from torch import Tensor

from meshgraph.geometry.euler import euler_curves
from meshgraph.io.atomic import atomic_path
from meshgraph.io.bvh.animation import Animation


def write_bvh(path: str | os.PathLike[str], animation: Animation) -> None:
    """Writes an animation atomically, with Euler curves that do not jump."""
    bad_names = [name for name in animation.names if not name or re.search(r"[{}\r\n]", name)]
    if bad_names:
        raise ValueError(
            f"BVH joint names cannot be empty or hold braces or line breaks, got {bad_names}"
        )

    root = animation.skeleton.parents.index(-1)
    hierarchy, columns = _subtree(animation, root, keyword="ROOT")
    header = [
        "HIERARCHY",
        *hierarchy,
        "MOTION",
        f"Frames: {len(animation.rotations)}",
        f"Frame Time: {1 / animation.fps:.8f}",
    ]
    values = torch.cat(columns, dim=1).numpy()
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        np.savetxt(file, values, fmt="%.5f", header="\n".join(header), comments="")


def _subtree(animation: Animation, joint: int, keyword: str) -> tuple[list[str], list[Tensor]]:
    """The lines that declare a joint and all below it, and their channels' values in that order."""
    channels, values = _channels(animation, joint)
    columns = [values]
    lines = [
        _offset_line(animation.offsets[joint]),
        f"CHANNELS {len(channels)} {' '.join(channels)}",
    ]

    for child, parent in enumerate(animation.skeleton.parents):
        if parent == joint:
            child_lines, child_columns = _subtree(animation, child, keyword="JOINT")
            lines += child_lines
            columns += child_columns

    if joint in animation.end_sites:
        lines += _block("End Site", [_offset_line(animation.end_sites[joint])])
    return _block(f"{keyword} {animation.names[joint]}", lines), columns


def _channels(animation: Animation, joint: int) -> tuple[list[str], Tensor]:
    """The names of a joint's channels, and their values ``[T, 3 or 6]``."""
    order, angles = euler_curves(animation.rotations[:, joint])
    names = [f"{axis}rotation" for axis in order]
    values = angles.rad2deg()
    if joint in animation.translations:
        names = ["Xposition", "Yposition", "Zposition", *names]
        values = torch.cat([animation.translations[joint], values], dim=1)
    return names, values


def _block(title: str, lines: list[str]) -> list[str]:
    indented = [f"\t{line}" for line in lines]
    return [title, "{", *indented, "}"]


def _offset_line(offset: Tensor) -> str:
    return "OFFSET " + " ".join(f"{value:.6f}" for value in offset.tolist())
