"""Pictures of raw results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meshgraph.io.atomic import atomic_path

_STYLES = {"meshgraph": {"lw": 3}, "floor": {"ls": ":", "marker": ""}}
_FORWARD = ("forward", "ms", 1, "Forward, ms")
_BOTH = ("both", "ms", 1, "Forward + backward, ms")
_MEMORY = ("both", "peak_bytes", 1e6, "Peak memory, MB")


def _lines(
    axes: Axes,
    rows: Sequence[Any],
    xs: Sequence[float],
    panel: tuple[str, str, float, str],
    label: str,
) -> None:
    kind, key, unit, title = panel
    for colour, name in enumerate(rows[0]["contenders"]):
        values = (row["contenders"][name].get(kind, {}).get(key) for row in rows)
        if points := [(x, value / unit) for x, value in zip(xs, values, strict=True) if value]:
            style = {"marker": "o", "ms": 4, "color": f"C{colour}", "label": name} | _STYLES.get(
                name, {}
            )
            axes.loglog(*zip(*points, strict=True), **style)
    axes.set(title=title, xlabel=label)
    axes.grid(alpha=0.3)


def _save(figure: Figure, results: dict[str, Any], title: str, path: Path) -> None:
    lines = {
        label: line
        for axes in figure.axes
        for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    figure.suptitle(f"{title}; {results['threads']} threads of {results['hardware']}", fontsize=11)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=110)


def attention(results: dict[str, Any], path: Path) -> None:
    """The op's time and memory against the size of the body graph."""
    rows = [r for r in results["rows"] if (r["case"]["batch"], r["case"]["heads"]) == (1, "8x32")]
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, panel in zip(figure.subplots(1, 3), (_FORWARD, _BOTH, _MEMORY), strict=True):
        _lines(axes, rows, [row["case"]["nodes"] for row in rows], panel, "nodes")
    _save(figure, results, "Attention on the body graph, 8 heads of 32", path)


def graph_attention(results: dict[str, Any], path: Path) -> None:
    """For each kind of layer, a model's time and memory against the edges of its graph."""
    kinds = list(dict.fromkeys(row["case"]["layer"] for row in results["rows"]))
    figure = Figure(figsize=(2 + 3.1 * len(kinds), 5.6), layout="constrained")
    for kind, column in zip(
        kinds,
        figure.subplots(2, len(kinds), squeeze=False, sharex=True, sharey="row").T,
        strict=True,
    ):
        rows = sorted(
            (r for r in results["rows"] if r["case"]["layer"] == kind),
            key=lambda r: r["case"]["edges"],
        )
        for axes, panel in zip(column, (_BOTH, _MEMORY), strict=True):
            _lines(axes, rows, [row["case"]["edges"] for row in rows], panel, "edges")
            axes.set(ylabel=panel[3], title=kind if panel is _BOTH else "")
            axes.label_outer()
    _save(figure, results, "Three layers, 128 wide", path)


def density(results: dict[str, Any], path: Path) -> None:
    """Where dense attention catches up."""
    rows, figure = results["rows"], Figure(figsize=(9, 3.4), layout="constrained")
    for axes, panel in zip(figure.subplots(1, 2), (_FORWARD, _BOTH), strict=True):
        _lines(
            axes,
            rows,
            [float(row["case"]["density"][:-1]) for row in rows],
            panel,
            "pairs with an edge, %",
        )
    _save(figure, results, f"A random graph of {rows[0]['case']['nodes']:,} nodes", path)
