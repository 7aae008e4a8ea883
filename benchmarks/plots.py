"""Pictures of raw results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meshgraph.io.atomic import atomic_path

_STYLES = {"meshgraph": {"lw": 3}, "floor": {"ls": ":", "marker": ""}}


class _Panel(NamedTuple):
    """Which measurement (``figure``) of which pass (``kind``) a panel shows."""

    title: str
    kind: str
    figure: str = "ms"
    unit: float = 1.0


_FORWARD = _Panel("Forward, ms", kind="forward")
_BOTH = _Panel("Forward + backward, ms", kind="both")
_MEMORY = _Panel("Peak memory, MB", kind="both", figure="peak_bytes", unit=1e6)


def _draw(axes: Axes, panel: _Panel, rows: Sequence[Any], xs: Sequence[float], xlabel: str) -> None:
    """A line for each contender, through the rows in which it ran."""
    for number, name in enumerate(rows[0]["contenders"]):
        points = []
        for x, row in zip(xs, rows, strict=True):
            measurements = row["contenders"][name].get(panel.kind, {})
            if panel.figure in measurements:
                points.append((x, measurements[panel.figure] / panel.unit))
        if points:
            style = {"marker": "o", "ms": 4, "color": f"C{number}"} | _STYLES.get(name, {})
            axes.loglog(*zip(*points, strict=True), label=name, **style)
    axes.set(title=panel.title, xlabel=xlabel)
    axes.grid(alpha=0.3)


def _save(figure: Figure, results: dict[str, Any], title: str, path: Path) -> None:
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
    figure.suptitle(f"{title}; {results['hardware']}, peers on their best threads", fontsize=11)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=110)


def attention(results: dict[str, Any], path: Path) -> None:
    """The op's time and memory against the size of the body graph."""
    shape = {"batch": 1, "heads": "8x32"}
    rows = [row for row in results["rows"] if shape.items() <= row["case"].items()]
    nodes = [row["case"]["nodes"] for row in rows]
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, panel in zip(figure.subplots(1, 3), (_FORWARD, _BOTH, _MEMORY), strict=True):
        _draw(axes, panel, rows, nodes, "nodes")
    _save(figure, results, "Attention on the body graph, 8 heads of 32", path)


def graph_attention(results: dict[str, Any], path: Path) -> None:
    """For each kind of layer, a model's time and memory against the edges of its graph."""
    layers = list(dict.fromkeys(row["case"]["layer"] for row in results["rows"]))
    by_edges = sorted(results["rows"], key=lambda row: row["case"]["edges"])
    figure = Figure(figsize=(2 + 3.1 * len(layers), 5.6), layout="constrained")
    grid = figure.subplots(2, len(layers), squeeze=False, sharex=True, sharey="row")
    for layer, column in zip(layers, grid.T, strict=True):
        rows = [row for row in by_edges if row["case"]["layer"] == layer]
        edges = [row["case"]["edges"] for row in rows]
        for axes, panel in zip(column, (_BOTH, _MEMORY), strict=True):
            _draw(axes, panel, rows, edges, "edges")
            axes.set(ylabel=panel.title, title=layer if panel is _BOTH else "")
            axes.label_outer()
    _save(figure, results, "Three layers, 128 wide", path)


def density(results: dict[str, Any], path: Path) -> None:
    """Where dense attention catches up."""
    rows = results["rows"]
    percents = [float(row["case"]["density"].removesuffix("%")) for row in rows]
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, panel in zip(figure.subplots(1, 2), (_FORWARD, _BOTH), strict=True):
        _draw(axes, panel, rows, percents, "pairs with an edge, %")
    _save(figure, results, f"A random graph of {rows[0]['case']['nodes']:,} nodes", path)
