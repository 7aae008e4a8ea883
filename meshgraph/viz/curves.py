"""Training curves."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure

from meshgraph.io.atomic import atomic_path

_MOST_PANELS = 3


def save_curves(path: str | os.PathLike[str], logs: Iterable[Path]) -> None:
    """Plots the loss and the main validation scores from Lightning's CSV logs, if they have any."""
    curves: dict[str, dict[int, float]] = {}
    for log in sorted(
        logs, key=lambda log: log.stat().st_mtime
    ):  # a resumed run repeats some steps
        for row in csv.DictReader(log.read_text().splitlines()):
            for name, value in row.items():
                if value and (
                    name == "loss" or (name.startswith("validation/") and name.endswith("pe"))
                ):
                    curves.setdefault(name, {})[int(row["step"])] = float(value)
    if not (names := sorted(curves, key=len)[:_MOST_PANELS]):
        return
    figure = Figure(figsize=(4 * len(names), 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        axes.plot(*zip(*sorted(curves[name].items()), strict=True), marker=".", ms=3)
        axes.set(title=name, xlabel="step", yscale="log" if name == "loss" else "linear")
        axes.locator_params("x", nbins=4)
        axes.grid(alpha=0.3, which="both")
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=110)
