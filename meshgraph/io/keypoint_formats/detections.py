"""What the readers of keypoint formats return, before people are tracked."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

MAX_FRAMES = 2_000_000
"""Eighteen hours at 30 frames a second."""


class Detections(NamedTuple):
    poses: Sequence[np.ndarray] | np.ndarray
    """``[J, 3]`` for each detected person."""
    frames: Sequence[int] | np.ndarray
    """The frame of each, from 0."""
    num_frames: int
    names: Sequence[str] = ()
    """The joints, if the file names them."""
    usual: Sequence[str] = ()
    """The layouts that this format has unless the data speak against it."""


def with_confidence(points: np.ndarray) -> np.ndarray:
    """``[..., J, 2 or 3] -> [..., J, 3]``.

    Without confidence, a point at exactly 0, 0 is missing.
    """
    if points.shape[-1] == 2:
        return np.concatenate([points, points.any(-1, keepdims=True)], -1)
    return points


def frame_number(label: Any) -> int | None:
    """The last number in a file's name or an image's id."""
    numbers = re.findall(r"\d+", re.sub(r"\.[A-Za-z]\w*$", "", str(label)))
    return int(numbers[-1]) if numbers else None


def timeline(labels: Sequence[Any]) -> tuple[dict[Any, int], int]:
    """Each label's frame, and the number of frames.

    Labels are in the order of their numbers, and a number that is skipped stays as an empty frame.
    Numbers that lie far apart are time stamps or ids, and only give the order.
    """
    numbers = {label: frame_number(label) for label in labels}
    if len(numbers) <= 1:
        return dict.fromkeys(numbers, 0), len(numbers)
    seen: dict[int, Any] = {}
    for label, number in numbers.items():
        if number is None:
            raise ValueError(f"{label!r} has no frame number, so the frames have no order")
        if seen.setdefault(number, label) != label:
            raise ValueError(
                f"{seen[number]!r} and {label!r} are both frame {number}; give one clip at a time"
            )
    order = sorted(seen)
    if np.median(np.diff(np.array(order, float))) > 15:
        return {seen[number]: place for place, number in enumerate(order)}, len(order)
    return {label: number - order[0] for number, label in seen.items()}, order[-1] - order[0] + 1
