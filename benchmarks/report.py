"""Rewrites the tables and the plot in the docs from the committed raw results."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from meshgraph.io.atomic import atomic_path

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_PASSES = {"forward": "Forward", "both": "Forward + backward"}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _markdown(rows: Sequence[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [
        [f"{v:,}" if isinstance(v, int) else v for v in (row.get(n, "") for n in names)]
        for row in rows
    ]
    return "\n".join(
        "| " + " | ".join(line) + " |" for line in (names, ["--:"] * len(names), *cells)
    )


def _comparison(row: dict[str, Any], kind: str) -> dict[str, Any]:
    """Each contender's time, how far ahead meshgraph is, and peak memory where it was measured."""
    results = {name: r[kind] for name, r in row["contenders"].items() if kind in r}
    line = row["case"] | {
        name: _number(r["ms"]) if "ms" in r else "n/a" for name, r in results.items()
    }
    ours = results["meshgraph"]
    peers = [
        r
        for name, r in results.items()
        if "ms" in r and not name.startswith(("meshgraph", "floor"))
    ]
    line["**speed-up**"] = f"**{min(r['ms'] for r in peers) / ours['ms']:.1f}x**"
    if "floor" in results:
        line["over floor"] = f"{ours['ms'] / results['floor']['ms']:.1f}x"
    if "peak_bytes" in ours and kind == "both":
        line["peak MB"] = _number(ours["peak_bytes"] / 1e6)
        line[f"{list(results)[1]} MB"] = _number(peers[0]["peak_bytes"] / 1e6)
        line["leanest peer MB"] = _number(min(r["peak_bytes"] for r in peers) / 1e6)
    return line


def _per_edge(row: dict[str, Any]) -> dict[str, Any]:
    ours, edges = row["contenders"]["meshgraph"], row["case"]["edges"]
    return row["case"] | {
        "prepare ms": _number(ours["prepare_ms"]),
        "forward ns/edge": _number(1e6 * ours["forward"]["ms"] / edges),
        "floor ns/edge": _number(1e6 * row["contenders"]["floor"]["forward"]["ms"] / edges),
        "forward + backward ns/edge": _number(1e6 * ours["both"]["ms"] / edges),
        "peak bytes/edge": _number(ours["both"]["peak_bytes"] / edges),
    }


def table(suite: str, results: dict[str, Any]) -> str:
    """One suite's results as Markdown."""
    rows, versions = results["rows"], ", ".join(f"{k} {v}" for k, v in results["versions"].items())
    parts = [f"{results['hardware']}, {results['threads']} threads; {versions}."]
    if "contenders" not in rows[0]:
        lines = [r["case"] | {k.replace("_", " "): r[k] for k in r if k != "case"} for r in rows]
        return "\n\n".join([*parts, _markdown(lines)])
    if suite == "scaling":
        return "\n\n".join([*parts, _markdown([_per_edge(row) for row in rows])])
    for kind, title in _PASSES.items():
        if lines := [
            _comparison(row, kind) for row in rows if kind in row["contenders"]["meshgraph"]
        ]:
            parts += [f"{title}, ms:", _markdown(lines)]
    reasons = {
        f"- n/a, {name}: {r[kind]['unavailable']}"
        for row in rows
        for name, r in row["contenders"].items()
        for kind in _PASSES
        if "unavailable" in r.get(kind, {})
    }
    return "\n\n".join([*parts, "\n".join(sorted(reasons))]).rstrip()


def updated_page() -> str:
    """The docs page, with each ``<!-- results NAME -->`` section made from ``NAME.json``."""

    def section(match: re.Match[str]) -> str:
        results = json.loads((RESULTS / f"{match[1]}.json").read_text())
        return (
            f"<!-- results {match[1]} -->\n{table(match[1].split('-')[0], results)}\n<!-- end -->"
        )

    return re.sub(
        r"<!-- results (\S+) -->.*?<!-- end -->", section, PAGE.read_text(), flags=re.DOTALL
    )


def plot(path: Path) -> None:
    """Time and memory against the size of the body graph."""
    from matplotlib.figure import Figure

    results = json.loads((RESULTS / "attention-cpu.json").read_text())
    rows = [r for r in results["rows"] if (r["case"]["batch"], r["case"]["heads"]) == (1, "8x32")]
    panels = [
        ("forward", "ms", 1, "Forward, ms"),
        ("both", "ms", 1, "Forward + backward, ms"),
        ("both", "peak_bytes", 1e6, "Peak memory, MB"),
    ]
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, (kind, key, unit, title) in zip(figure.subplots(1, 3), panels, strict=True):
        for colour, name in enumerate(rows[0]["contenders"]):
            found = [
                (r["case"]["nodes"], r["contenders"][name].get(kind, {}).get(key)) for r in rows
            ]
            if points := [(nodes, value / unit) for nodes, value in found if value]:
                style = {"meshgraph": {"lw": 3}, "floor": {"ls": ":", "marker": ""}}.get(name, {})
                axes.loglog(
                    *zip(*points, strict=True),
                    **{"marker": "o", "ms": 4, **style},
                    color=f"C{colour}",
                    label=name,
                )
        ticks = [r["case"]["nodes"] for r in rows]
        axes.set(title=title, xlabel="nodes", xticks=ticks, xticklabels=[f"{t:,}" for t in ticks])
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        axes.tick_params(axis="x", labelrotation=30)
        axes.grid(alpha=0.3)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False
    )
    figure.suptitle(
        "Attention on the body graph: 8 heads of 32, float32, "
        f"{results['threads']} threads of {results['hardware']}"
    )
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=110)


if __name__ == "__main__":
    with atomic_path(PAGE) as page:
        page.write_text(updated_page())
    plot(PAGE.parent / "images" / "attention.png")
