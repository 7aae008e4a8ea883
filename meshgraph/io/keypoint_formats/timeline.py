"""Puts frames in order by their labels: file names, image ids or frame numbers."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from meshgraph.io.keypoint_formats.detections import Detections

_MAX_FRAME_STEP = 15
"""Numbers that usually lie farther apart than this are time stamps or ids, not frame numbers."""


class LabelledPose(NamedTuple):
    label: Hashable
    """The label of the pose's frame."""
    pose: np.ndarray


def arrange_by_label(
    poses: Sequence[LabelledPose],
    labels: Iterable[Hashable],
    joint_names: Sequence[str] = (),
    usual_layouts: Sequence[str] = (),
) -> Detections:
    """Numbers the poses' frames. ``labels`` has every frame's label, those of empty frames too."""
    frame_of_label = _number_frames(labels)
    return Detections(
        poses=[pose for _, pose in poses],
        frames=[frame_of_label[label] for label, _ in poses],
        num_frames=max(frame_of_label.values(), default=-1) + 1,
        joint_names=joint_names,
        usual_layouts=usual_layouts,
    )


def _number_frames(labels: Iterable[Hashable]) -> dict[Hashable, int]:
    """Each label's frame, from 0.

    Labels are in the order of their numbers, and a number that is skipped stays as an empty frame.
    Time stamps and ids only give the order.
    """
    number_of_label = {label: _last_number(label) for label in labels}
    if len(number_of_label) <= 1:
        return dict.fromkeys(number_of_label, 0)

    label_of_number: dict[int, Hashable] = {}
    for label, number in number_of_label.items():
        if number is None:
            raise ValueError(f"{label!r} has no frame number, so the frames have no order")
        if number in label_of_number:
            raise ValueError(
                f"{label_of_number[number]!r} and {label!r} are both frame {number}; "
                "give one clip at a time"
            )
        label_of_number[number] = label

    numbers = sorted(label_of_number)
    steps = np.diff(np.array(numbers, float))
    if np.median(steps) > _MAX_FRAME_STEP:
        return {label_of_number[number]: frame for frame, number in enumerate(numbers)}
    return {label_of_number[number]: number - numbers[0] for number in numbers}


def _last_number(label: Hashable) -> int | None:
    """The last number before any suffix: 12 for ``take2_0012.jp2``."""
    stem = re.sub(r"\.[A-Za-z]\w*$", "", str(label))
    numbers = re.findall(r"\d+", stem)
    return int(numbers[-1]) if numbers else None
