"""Training curves."""

import csv
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure

from meshgraph.io.atomic import atomic_path

_MAX_PANELS = 3

type _Curve = dict[int, float]  # the value at each step


def save_curves(path: str | os.PathLike[str], logs: Iterable[Path]) -> None:
    """Plots the loss and the main validation scores from Lightning's CSV logs, if they have any."""
    curves = _read_curves(logs)
    names = sorted(curves, key=len)[:_MAX_PANELS]  # the main scores have the shortest names
    if not names:
        return

    figure = Figure(figsize=(4 * len(names), 3.2), layout="constrained")
    (row,) = figure.subplots(1, len(names), squeeze=False)
    for axes, name in zip(row, names, strict=True):
        steps = sorted(curves[name])
        values = [curves[name][step] for step in steps]
        axes.plot(steps, values, marker=".", markersize=3)
        axes.set(title=name, xlabel="step", yscale="log" if name == "loss" else "linear")
        axes.locator_params("x", nbins=4)
        axes.grid(alpha=0.3, which="both")

    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=110)


def _read_curves(logs: Iterable[Path]) -> dict[str, _Curve]:
    curves: dict[str, _Curve] = defaultdict(dict)
    # A resumed run repeats some steps, and the later log's values replace the earlier one's.
    for log in sorted(logs, key=lambda log: log.stat().st_mtime):
        for row in csv.DictReader(log.read_text().splitlines()):
            for name, value in row.items():
                if value and _is_plotted(name):
                    curves[name][int(row["step"])] = float(value)
    return curves


def _is_plotted(name: str) -> bool:
    """The loss, and the validation's position errors, such as ``mpjpe`` and ``mpvpe``."""
    is_position_error = name.startswith("validation/") and name.endswith("pe")
    return name == "loss" or is_position_error
