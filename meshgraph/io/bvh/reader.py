"""Reads a BVH file: a hierarchy of joints, and then a row of channel values for each frame."""

import io
import math
import os
import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meshgraph.geometry.euler import euler_to_rotmat
from meshgraph.graphs import Skeleton
from meshgraph.io.bvh.animation import Animation
from meshgraph.io.bvh.hierarchy import Joint, parse_hierarchy
from meshgraph.io.files import reading

MAX_ROTATIONS = 100_000_000
"""Frames times joints: two hours at 120 fps of a rig with fingers and a face."""

_MOTION_LINE = re.compile(r"^[ \t]*motion[ \t]*$", re.IGNORECASE | re.MULTILINE)
_MOTION_HEADER = re.compile(
    r"\s*frames\s*:?\s*(?P<frames>\d+)\s+frame\s+time\s*:?\s*(?P<seconds>\S+)", re.IGNORECASE
)


def read_bvh(path: str | os.PathLike[str]) -> Animation:
    """Reads a BVH file with any channel order.

    Position channels replace a joint's offset. In some files, those of the joints below the root
    hold displacements, which would collapse the skeleton. These are added to the offset instead.

    Raises:
        ValueError: With the file's name and what is wrong with it.
    """
    path = Path(path)
    with reading(path):
        hierarchy, motion = _split_sections(path.read_text("utf-8-sig", errors="replace"))
        joints = parse_hierarchy(hierarchy)
        num_channels = sum(len(joint.channels) for joint in joints)
        values, fps = _parse_motion(motion, num_channels)
        if len(values) * len(joints) > MAX_ROTATIONS:
            raise ValueError(
                f"{len(values):,} frames of {len(joints):,} joints are over the limit of "
                f"{MAX_ROTATIONS:,} rotations"
            )

        offsets = torch.tensor([joint.offset for joint in joints], dtype=torch.float64)
        if not offsets.isfinite().all():
            raise ValueError("an OFFSET holds NaN or infinity")
    return _build_animation(joints, offsets, values, fps)


def _split_sections(text: str) -> tuple[str, str]:
    """The text before the ``MOTION`` line, and that after it."""
    line = _MOTION_LINE.search(text)
    if line is None:
        raise ValueError("it has no MOTION line; a BVH file is plain ASCII or UTF-8 text")
    return text[: line.start()], text[line.end() :]


def _parse_motion(text: str, num_channels: int) -> tuple[Tensor, float]:
    """The channels' values ``[T, num_channels]``, and the frame rate."""
    header = _MOTION_HEADER.match(text)
    if not header or not 0 < float(header["seconds"]) < math.inf:
        raise ValueError("MOTION must be followed by 'Frames:' and a positive 'Frame Time:'")
    num_frames = int(header["frames"])
    fps = 1 / float(header["seconds"])

    rows = text[header.end() :]
    values = np.loadtxt(io.StringIO(rows), ndmin=2) if rows.strip() else np.zeros((0, num_channels))
    if values.shape != (num_frames, num_channels):
        raise ValueError(
            f"it declares {num_frames} frames of {num_channels} channels, "
            f"but holds {len(values)} of {values.shape[1]}"
        )

    is_finite = np.isfinite(values).all(axis=1)
    if not is_finite.all():
        raise ValueError(f"frame {is_finite.argmin()} holds NaN or infinity")
    return torch.from_numpy(values), fps


def _build_animation(joints: list[Joint], offsets: Tensor, values: Tensor, fps: float) -> Animation:
    rotations = []
    translations = {}
    end_sites = {}
    values_by_joint = values.split([len(joint.channels) for joint in joints], dim=1)
    for joint, own_values in zip(joints, values_by_joint, strict=True):
        rotations.append(_rotations(joint, own_values))
        if _channels_of_kind(joint, "position"):
            translations[joint.index] = _translations(joint, own_values, offsets[joint.index])
        if joint.end_site and joint.end_site.offset:
            end_sites[joint.index] = offsets.new_tensor(joint.end_site.offset)

    if _are_displacements(translations, offsets):
        origins = offsets.clone()
        origins[0] *= 0  # the root's channels hold positions in any case
        translations = {joint: moves + origins[joint] for joint, moves in translations.items()}

    skeleton = Skeleton(_unique_names(joints), [joint.parent for joint in joints])
    return Animation(skeleton, offsets, torch.stack(rotations, 1), translations, end_sites, fps)


def _channels_of_kind(joint: Joint, kind: str) -> dict[int, str]:
    """The column and the axis (X, Y or Z) of each ``"position"`` or ``"rotation"`` channel."""
    channels = enumerate(joint.channels)
    return {column: name[0].upper() for column, name in channels if name.endswith(kind)}


def _rotations(joint: Joint, values: Tensor) -> Tensor:
    """``[T, 3, 3]``, from the values of the joint's own channels."""
    axes = _channels_of_kind(joint, "rotation")
    angles = values[:, list(axes)].deg2rad()
    return euler_to_rotmat(angles, "".join(axes.values()))


def _translations(joint: Joint, values: Tensor, offset: Tensor) -> Tensor:
    """``[T, 3]``. An axis without a position channel keeps the joint's offset."""
    translations = offset.repeat(len(values), 1)
    for column, axis in _channels_of_kind(joint, "position").items():
        translations[:, "XYZ".index(axis)] = values[:, column]
    return translations


def _are_displacements(translations: dict[int, Tensor], offsets: Tensor) -> bool:
    """Whether the joints below the root stay nearer to 0 than to their offsets.

    MakeHuman writes position channels that way.
    """
    differences = []
    for joint, translation in translations.items():
        if joint > 0:
            mean = translation.mean(0)
            distance_to_zero = mean.norm()
            distance_to_offset = (mean - offsets[joint]).norm()
            differences.append(float(distance_to_zero - distance_to_offset))
    return sum(differences) < 0


def _unique_names(joints: list[Joint]) -> list[str]:
    """A name that an earlier joint has gets the joint's number, as in ``Finger#12``."""
    names = []
    taken = set()
    for joint in joints:
        names.append(f"{joint.name}#{joint.index}" if joint.name in taken else joint.name)
        taken.add(joint.name)
    return names
