"""Tells which layout 2D keypoints are in, from their number, their names or where they lie."""

import re
from collections.abc import Sequence

import numpy as np

from meshgraph.graphs.layouts import LAYOUTS
from meshgraph.graphs.skeleton import Skeleton

_ALIASES = {
    "root": "pelvis",
    "hip": "pelvis",
    "neck_base": "nose",
    "left_foot": "left_ankle",
    "right_foot": "right_ankle",
}
# In every layout that has them, the first joint lies near the middle of the others.
_NEIGHBOURS = [
    ("pelvis", "left_hip", "right_hip"),
    ("neck", "left_shoulder", "right_shoulder"),
    ("thorax", "left_shoulder", "right_shoulder"),
    ("spine", "pelvis", "thorax"),
    ("head", "nose"),
    *((f"{side}_{part}", "nose") for side in ("left", "right") for part in ("eye", "ear")),
    *(
        (f"{side}_{part}", f"{side}_ankle")
        for side in ("left", "right")
        for part in ("heel", "big_toe")
    ),
]
_PLAUSIBLE, _MARGIN = 0.45, 1.6  # in radii of the pose; and how much worse another layout must be
_SAMPLES = 300


def layout_of_names(names: Sequence[str]) -> str | None:
    """The layout that lists these joints in this order, if any does."""
    plain = [re.sub(r"\W", "_", name.lower()) for name in names]
    choices = (tuple(plain), tuple(_ALIASES.get(name, name) for name in plain))
    return next((layout for layout in LAYOUTS if Skeleton.named(layout).names in choices), None)


def implausibility(poses: np.ndarray, skeleton: Skeleton) -> float:
    """How far apart joints are that should be together, in the worst third of checks; or NaN."""
    points = np.ma.masked_where(np.repeat(poses[..., 2:] <= 0, 2, -1), poses[..., :2])
    radius = np.ma.sqrt(points.var(1).sum(-1))
    scores = []
    for names in (names for names in _NEIGHBOURS if set(names) <= set(skeleton.names)):
        first, *others = (points[:, skeleton.index(name)] for name in names)
        gaps = (
            np.ma.sqrt(((first - sum(others) / len(others)) ** 2).sum(-1)) / radius
        ).compressed()
        scores += [float(np.median(gaps))] if len(gaps) else []
    return float(np.mean(sorted(scores)[-(len(scores) // 3 + 1) :])) if scores else float("nan")


def recognize_layout(poses: np.ndarray, expected: str | None = None) -> str:
    """The layout of ``poses`` ``[D, J, 3]``.

    Args:
        expected: The layout that the file's format usually has for this many joints. It stands
            unless the data speak for another.

    Raises:
        ValueError: If no layout fits, or the data do not decide between two.
    """
    candidates = [name for name in LAYOUTS if len(Skeleton.named(name)) == poses.shape[1]]
    if not candidates:
        raise ValueError(
            f"no known layout has {poses.shape[1]} joints; the layouts are {', '.join(LAYOUTS)}"
        )
    seen = (poses[..., 2] > 0).sum(1)
    whole = poses[seen >= np.quantile(seen, 0.5)]
    scores = {
        name: implausibility(whole[:: len(whole) // _SAMPLES + 1], Skeleton.named(name))
        for name in candidates
    }
    for name, score in scores.items():
        if score < _PLAUSIBLE and all(
            other > _MARGIN * score + 0.05 for key, other in scores.items() if key != name
        ):
            return name
    if expected in scores and not any(
        _MARGIN * score < scores[expected] for score in scores.values()
    ):
        return expected
    raise ValueError(
        f"cannot tell the layout of its {poses.shape[1]} joints; "
        f"if it is {' or '.join(candidates)}, "
        "say so with --skeleton (skeleton= in Python)"
    )
