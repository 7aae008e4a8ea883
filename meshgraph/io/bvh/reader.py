"""Biovision hierarchy (BVH) animations."""

import io
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meshgraph.geometry import forward_kinematics
from meshgraph.geometry.euler import euler_curves, euler_to_rotmat
from meshgraph.graphs import Skeleton
from meshgraph.io.atomic import atomic_path
from meshgraph.io.files import reading

MAX_JOINTS = 10_000
MAX_ROTATIONS = 100_000_000
"""Frames times joints: two hours at 120 fps of a rig with fingers and a face."""
_CHANNELS = {f"{axis}{kind}".lower() for axis in "XYZ" for kind in ("position", "rotation")}


@dataclass(frozen=True, eq=False, repr=False)
class Animation:
    """A skeleton in motion, in float64 and in the file's own units and axes.

    Attributes:
        skeleton: The joints, without end sites.
        offsets: ``[J, 3]``, each joint's place relative to its parent at rest.
        rotations: ``[T, J, 3, 3]``, each relative to its parent.
        translations: For each joint that has position channels, its offset ``[T, 3]`` over time.
        end_sites: For a joint that ends a chain, the offset ``[3]`` of its tip.
        fps: Frames a second.
    """

    skeleton: Skeleton
    offsets: Tensor
    rotations: Tensor
    translations: dict[int, Tensor]
    end_sites: dict[int, Tensor]
    fps: float

    @property
    def names(self) -> tuple[str, ...]:
        return self.skeleton.names

    def world(self) -> tuple[Tensor, Tensor]:
        """World rotations ``[T, J, 3, 3]`` and positions ``[T, J, 3]``."""
        offsets = self.offsets.repeat(len(self.rotations), 1, 1)
        for joint, moving in self.translations.items():
            offsets[:, joint] = moving
        return forward_kinematics(
            self.rotations, _accumulate(offsets, self.skeleton), self.skeleton.parents
        )

    def positions(self) -> Tensor:
        """``[T, J, 3]``, in world space."""
        return self.world()[1]

    def rest_positions(self) -> Tensor:
        """``[J, 3]``, with every rotation zero."""
        return _accumulate(self.offsets.clone(), self.skeleton)

    def __repr__(self) -> str:
        return (
            f"Animation(frames={len(self.rotations)}, joints={len(self.skeleton)}, "
            f"fps={self.fps:.4g})"
        )


def _accumulate(offsets: Tensor, skeleton: Skeleton) -> Tensor:
    for joint, parent in enumerate(skeleton.parents[1:], 1):
        offsets[..., joint, :] += offsets[..., parent, :]
    return offsets


@dataclass
class _Joint:
    name: str
    index: int
    parent: int
    offset: list[float] | None = None
    channels: tuple[str, ...] = ()
    tip: "_Joint | None" = None


def _parse_hierarchy(text: str) -> list[_Joint]:
    joints: list[_Joint] = []
    inside: list[_Joint] = []  # the open braces
    opening: list[_Joint] = []
    for number, line in enumerate(text.splitlines(), 1):
        for statement in re.split(r"([{}])", line):
            keyword, *words = statement.split() or [""]
            try:
                match keyword.upper():
                    case "ROOT" | "JOINT":
                        if bool(inside) != bool(joints) or len(joints) == MAX_JOINTS:
                            raise ValueError(
                                f"a file holds one skeleton of up to {MAX_JOINTS:,} joints"
                            )
                        opening = [
                            _Joint(" ".join(words), len(joints), inside[-1].index if inside else -1)
                        ]
                        joints += opening
                    case "END":
                        opening = [_Joint("", inside[-1].index, -1)]
                        inside[-1].tip = opening[0]
                    case "{":
                        inside.append(opening.pop())
                    case "}":
                        inside.pop()
                    case "OFFSET":
                        x, y, z = map(float, words)
                        inside[-1].offset = [x, y, z]
                    case "CHANNELS":
                        channels = tuple(word.lower() for word in words[1:])
                        if int(words[0]) != len(channels) or not _CHANNELS.issuperset(channels):
                            raise ValueError(
                                "expected a count and as many position or rotation channels"
                            )
                        inside[-1].channels = channels
                    case "" | "HIERARCHY":
                        pass
                    case _ if not keyword.startswith(("#", "//")):
                        raise ValueError("it is not part of a BVH hierarchy")
            except (ValueError, IndexError) as error:
                cause = "it is out of place" if isinstance(error, IndexError) else error
                raise ValueError(f"line {number}, {line.strip()[:60]!r}: {cause}") from None
    if inside or not joints or any(joint.offset is None for joint in joints):
        raise ValueError(
            "its hierarchy is incomplete: every joint needs an OFFSET and a closing brace"
        )
    return joints


def _parse_motion(text: str, width: int) -> tuple[Tensor, float]:
    header = re.match(r"(?i)\s*frames\s*:?\s*(\d+)\s+frame\s+time\s*:?\s*(\S+)", text)
    if not header or not 0 < float(header[2]) < float("inf"):
        raise ValueError("MOTION must be followed by 'Frames:' and a positive 'Frame Time:'")
    frames, body = int(header[1]), text[header.end() :]
    values = np.loadtxt(io.StringIO(body), ndmin=2) if body.strip() else np.zeros((0, width))
    if values.shape != (frames, width):
        raise ValueError(
            f"it declares {frames} frames of {width} channels, "
            f"but holds {len(values)} of {values.shape[1]}"
        )
    if not np.isfinite(values).all():
        raise ValueError(f"frame {np.isfinite(values).all(1).argmin()} holds NaN or infinity")
    return torch.from_numpy(values), 1 / float(header[2])


def _unique(names: list[str]) -> list[str]:
    first = {name: place for place, name in reversed(list(enumerate(names)))}
    return [name if first[name] == place else f"{name}#{place}" for place, name in enumerate(names)]


def _are_displacements(translations: dict[int, Tensor], offsets: Tensor) -> bool:
    """Whether the joints below the root move around 0, as MakeHuman writes, not around their
    offset.
    """
    usual = [(moving.mean(0), offsets[j]) for j, moving in translations.items() if j > 0]
    return sum(float(mean.norm() - (mean - offset).norm()) for mean, offset in usual) < 0


def read_bvh(path: str | os.PathLike[str]) -> Animation:
    """Reads a BVH file with any channel order.

    Position channels replace a joint's offset. If that would collapse the skeleton, because the
    file holds displacements below the root, they are added to it.

    Raises:
        ValueError: With the file's name and what is wrong with it.
    """
    with reading(path := Path(path)):
        parts = re.split(
            r"(?im)^[ \t]*motion[ \t]*$", path.read_text("utf-8-sig", errors="replace"), maxsplit=1
        )
        if len(parts) < 2:
            raise ValueError("it has no MOTION line; a BVH file is plain ASCII or UTF-8 text")
        joints = _parse_hierarchy(parts[0])
        widths = [len(joint.channels) for joint in joints]
        values, fps = _parse_motion(parts[1], sum(widths))
        if len(values) * len(joints) > MAX_ROTATIONS:
            raise ValueError(
                f"{len(values):,} frames of {len(joints):,} joints are over the limit of "
                f"{MAX_ROTATIONS:,} rotations"
            )
        offsets = torch.tensor([joint.offset for joint in joints], dtype=torch.float64)
        if not offsets.isfinite().all():
            raise ValueError("an OFFSET holds NaN or infinity")
    rotations = []
    translations: dict[int, Tensor] = {}
    for index, (joint, columns) in enumerate(zip(joints, values.split(widths, 1), strict=True)):
        turns = [i for i, channel in enumerate(joint.channels) if channel.endswith("rotation")]
        order = "".join(joint.channels[i][0].upper() for i in turns)
        rotations.append(euler_to_rotmat(columns[:, turns].deg2rad(), order))
        for i in sorted(set(range(len(joint.channels))) - set(turns)):
            moving = translations.setdefault(index, offsets[index].repeat(len(values), 1))
            moving[:, "xyz".index(joint.channels[i][0])] = columns[:, i]
    if _are_displacements(translations, offsets):
        translations = {j: moving + offsets[j] * (j > 0) for j, moving in translations.items()}
    skeleton = Skeleton(
        _unique([joint.name for joint in joints]), [joint.parent for joint in joints]
    )
    tips = {
        i: offsets.new_tensor(joint.tip.offset)
        for i, joint in enumerate(joints)
        if joint.tip and joint.tip.offset
    }
    return Animation(skeleton, offsets, torch.stack(rotations, 1), translations, tips, fps)


def write_bvh(path: str | os.PathLike[str], animation: Animation) -> None:
    """Writes an animation atomically, with Euler curves that do not jump."""
    if bad := [name for name in animation.names if re.search(r"[{}\r\n]|^$", name)]:
        raise ValueError(
            f"BVH joint names cannot be empty or hold braces or line breaks, got {bad}"
        )
    parents, lines, columns = animation.skeleton.parents, ["HIERARCHY"], []

    def offset(values: Tensor) -> str:
        return "OFFSET " + " ".join(f"{value:.6f}" for value in values.tolist())

    def add(joint: int, pad: str) -> None:
        order, angles = euler_curves(animation.rotations[:, joint])
        channels = [f"{axis}rotation" for axis in order]
        if joint in animation.translations:
            channels = [f"{axis}position" for axis in "XYZ"] + channels
            columns.append(animation.translations[joint])
        columns.append(angles.rad2deg())
        lines.extend([f"{pad}{'JOINT' if pad else 'ROOT'} {animation.names[joint]}", pad + "{"])
        lines.extend(
            [
                f"{pad}\t{offset(animation.offsets[joint])}",
                f"{pad}\tCHANNELS {len(channels)} {' '.join(channels)}",
            ]
        )
        for child in (i for i, parent in enumerate(parents) if parent == joint):
            add(child, pad + "\t")
        if joint in animation.end_sites:
            lines.extend(
                f"{pad}\t{line}"
                for line in ("End Site", "{", "\t" + offset(animation.end_sites[joint]), "}")
            )
        lines.append(pad + "}")

    add(parents.index(-1), "")
    lines += [
        "MOTION",
        f"Frames: {len(animation.rotations)}",
        f"Frame Time: {1 / animation.fps:.8f}",
    ]
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        np.savetxt(
            file, torch.cat(columns, 1).numpy(), "%.5f", header="\n".join(lines), comments=""
        )
