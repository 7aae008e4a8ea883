"""Rewrites the tables and the plot in the docs from the committed raw results."""

import json
import re
from collections.abc import Iterator, Sequence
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


def _format_number(value: float) -> str:
    """Three significant digits, or a whole number from 100 on."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _format_cell(value: int | float | str) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return _format_number(value)
    return value


def _markdown(rows: Sequence[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["--:"] * len(columns)]
    for row in rows:
        lines.append([_format_cell(row.get(column, "")) for column in columns])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _format_time(measurements: dict[str, Any], all_threads: int) -> str:
    """Milliseconds, and in brackets the threads if fewer than all were the fastest."""
    if "ms" not in measurements:
        return "n/a"
    fewer = f" ({measurements['threads']})" if measurements["threads"] < all_threads else ""
    return _format_number(measurements["ms"]) + fewer


def _comparison(row: dict[str, Any], kind: str, all_threads: int) -> dict[str, Any]:
    """Each contender's time, how far ahead meshgraph is, and peak memory where it was measured."""
    results = {name: passes[kind] for name, passes in row["contenders"].items() if kind in passes}
    line = row["case"] | {
        name: _format_time(measurements, all_threads) for name, measurements in results.items()
    }
    ours = results["meshgraph"]
    other_networks = row.get("other_networks", [])
    not_peers = {"meshgraph", "meshgraph block", "floor", *other_networks}
    peers = {
        name: measurements
        for name, measurements in results.items()
        if "ms" in measurements and name not in not_peers
    }
    if peers:
        fastest = min(measurements["ms"] for measurements in peers.values())
        line["**speed-up**"] = f"**{fastest / ours['ms']:.1f}x**"
    for name in other_networks:
        if "ms" in results[name]:
            line[f"{name} takes"] = f"{results[name]['ms'] / ours['ms']:.1f}x"
    if "floor" in results:
        line["over floor"] = f"{ours['ms'] / results['floor']['ms']:.1f}x"
    if "peak_bytes" in ours:
        line["peak MB"] = _format_number(ours["peak_bytes"] / 1e6)
    if "peak_bytes" in ours and peers:
        megabytes = {name: measurements["peak_bytes"] / 1e6 for name, measurements in peers.items()}
        first = next(iter(peers))
        line[f"{first} MB"] = _format_number(megabytes[first])
        line["leanest peer MB"] = _format_number(min(megabytes.values()))
    return line


def _per_edge(row: dict[str, Any]) -> dict[str, Any]:
    ours = row["contenders"]["meshgraph"]
    floor = row["contenders"]["floor"]
    edges = row["case"]["edges"]
    return row["case"] | {
        "prepare ms": _format_number(ours["prepare_ms"]),
        "forward ns/edge": _format_number(1e6 * ours["forward"]["ms"] / edges),
        "floor ns/edge": _format_number(1e6 * floor["forward"]["ms"] / edges),
        "forward + backward ns/edge": _format_number(1e6 * ours["both"]["ms"] / edges),
        "peak bytes/edge": _format_number(ours["both"]["peak_bytes"] / edges),
    }


def _plain_table(rows: Sequence[dict[str, Any]]) -> str:
    """For a suite without contenders. Rows of the same call are grouped."""
    calls = [row["case"].get("call") for row in rows]
    lines = []
    for row in sorted(rows, key=lambda row: calls.index(row["case"].get("call"))):
        measurements = {key.replace("_", " "): value for key, value in row.items() if key != "case"}
        lines.append(row["case"] | measurements)
    return _markdown(lines)


def _all_measurements(rows: Sequence[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A contender's name and its measurements, for each row and pass."""
    for row in rows:
        for name, passes in row["contenders"].items():
            for kind in _PASSES.keys() & passes.keys():
                yield name, passes[kind]


def _comparison_tables(rows: Sequence[dict[str, Any]], all_threads: int) -> list[str]:
    """A title and a table for each pass, and then why some contenders did not run."""
    ran = {name for name, measurements in _all_measurements(rows) if "ms" in measurements}
    never_ran = rows[0]["contenders"].keys() - ran
    parts = []
    for kind, title in _PASSES.items():
        lines = []
        for row in rows:
            if kind in row["contenders"]["meshgraph"]:
                line = _comparison(row, kind, all_threads)
                lines.append({column: line[column] for column in line if column not in never_ran})
        if lines:
            parts += [f"{title}, ms:", _markdown(lines)]
    reasons = {
        f"- n/a, {name}: {measurements['unavailable']}"
        for name, measurements in _all_measurements(rows)
        if "unavailable" in measurements
    }
    if reasons:
        parts.append("\n".join(sorted(reasons)))
    return parts


def table(suite: str, results: dict[str, Any]) -> str:
    """One suite's results as Markdown."""
    rows = results["rows"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    heading = f"{results['hardware']}, {results['threads']} threads; {versions}."
    if "contenders" not in rows[0]:
        parts = [_plain_table(rows)]
    elif suite == "scaling":
        parts = [_markdown([_per_edge(row) for row in rows])]
    else:
        parts = _comparison_tables(rows, results["threads"])
    return "\n\n".join([heading, *parts])


def _read_results(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())


def _section(match: re.Match[str]) -> str:
    name = match[1]
    suite, device = name.split("-")
    options = "" if device == "cpu" else f" --device {device}"
    text = f"`python -m benchmarks {suite}{options}` on {table(suite, _read_results(name))}"
    return f"<!-- results {name} -->\n{text}\n<!-- end -->"


def updated_page() -> str:
    """The docs page, with each ``<!-- results NAME -->`` section made from ``NAME.json``."""
    sections = re.compile(r"<!-- results (\S+) -->.*?<!-- end -->", re.DOTALL)
    return sections.sub(_section, PAGE.read_text())


def main() -> None:
    with atomic_path(PAGE) as page:
        page.write_text(updated_page())
    images = PAGE.parent / "images"
    plots.attention(_read_results("attention-cpu"), images / "attention.png")
    plots.graph_attention(_read_results("gat-cpu"), images / "gat.png")
    plots.density(_read_results("density-cpu"), images / "density.png")


if __name__ == "__main__":
    main()
