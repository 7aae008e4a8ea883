"""Rewrites the tables and the plot in the docs from the committed raw results."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import plots
from meshgraph.io.atomic import atomic_path

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_PASSES = {
    "forward": "Forward",
    "both": "Forward + backward",
    "replay": "Forward + backward as a CUDA graph",
}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _cell(value: Any) -> str:
    return (
        f"{value:,}"
        if isinstance(value, int)
        else _number(value)
        if isinstance(value, float)
        else value
    )


def _markdown(rows: Sequence[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[_cell(row.get(name, "")) for name in names] for row in rows]
    return "\n".join(
        "| " + " | ".join(line) + " |" for line in (names, ["--:"] * len(names), *cells)
    )


def _time(figures: dict[str, Any], all_threads: int) -> str:
    """Milliseconds, and in brackets the threads if fewer than all were the fastest."""
    if "ms" not in figures:
        return "n/a"
    fewer = f" ({figures['threads']})" if figures["threads"] < all_threads else ""
    return _number(figures["ms"]) + fewer


def _comparison(row: dict[str, Any], kind: str, all_threads: int) -> dict[str, Any]:
    """Each contender's time, how far ahead meshgraph is, and peak memory where it was measured."""
    results = {name: r[kind] for name, r in row["contenders"].items() if kind in r}
    line = row["case"] | {name: _time(r, all_threads) for name, r in results.items()}
    ours = results["meshgraph"]
    other_networks = row.get("other_networks", [])
    peers = {
        name: r
        for name, r in results.items()
        if "ms" in r and not name.startswith(("meshgraph", "floor")) and name not in other_networks
    }
    if peers:
        line["**speed-up**"] = f"**{min(r['ms'] for r in peers.values()) / ours['ms']:.1f}x**"
    for name in other_networks:
        if "ms" in results[name]:
            line[f"{name} takes"] = f"{results[name]['ms'] / ours['ms']:.1f}x"
    if "floor" in results:
        line["over floor"] = f"{ours['ms'] / results['floor']['ms']:.1f}x"
    if "peak_bytes" in ours:
        line["peak MB"] = _number(ours["peak_bytes"] / 1e6)
    if "peak_bytes" in ours and peers:
        first = next(iter(peers))
        line[f"{first} MB"] = _number(peers[first]["peak_bytes"] / 1e6)
        line["leanest peer MB"] = _number(min(r["peak_bytes"] for r in peers.values()) / 1e6)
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
        # Sizes of one call together.
        first = list(dict.fromkeys(r["case"].get("call") for r in rows))
        rows = sorted(rows, key=lambda r: first.index(r["case"].get("call")))
        lines = [r["case"] | {k.replace("_", " "): r[k] for k in r if k != "case"} for r in rows]
        return "\n\n".join([*parts, _markdown(lines)])
    if suite == "scaling":
        return "\n\n".join([*parts, _markdown([_per_edge(row) for row in rows])])
    absent = {
        name
        for name in rows[0]["contenders"]
        if not any(
            "ms" in r
            for row in rows
            for r in row["contenders"].get(name, {}).values()
            if isinstance(r, dict)
        )
    }
    for kind, title in _PASSES.items():
        if lines := [
            _comparison(row, kind, results["threads"])
            for row in rows
            if kind in row["contenders"]["meshgraph"]
        ]:
            parts += [
                f"{title}, ms:",
                _markdown([{k: v for k, v in x.items() if k not in absent} for x in lines]),
            ]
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
        suite, device = match[1].split("-")
        command = f"python -m benchmarks {suite}" + f" --device {device}" * (device != "cpu")
        return f"<!-- results {match[1]} -->\n`{command}` on {table(suite, results)}\n<!-- end -->"

    return re.sub(
        r"<!-- results (\S+) -->.*?<!-- end -->", section, PAGE.read_text(), flags=re.DOTALL
    )


if __name__ == "__main__":
    with atomic_path(PAGE) as page:
        page.write_text(updated_page())
    results = {
        name: json.loads((RESULTS / f"{name}-cpu.json").read_text())
        for name in ("attention", "gat", "density")
    }
    plots.attention(results["attention"], PAGE.parent / "images" / "attention.png")
    plots.graph_attention(results["gat"], PAGE.parent / "images" / "gat.png")
    plots.density(results["density"], PAGE.parent / "images" / "density.png")
