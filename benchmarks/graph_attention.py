"""Compares graph attention, in stock PyG models and after ``accelerate``, on any graph."""

from benchmarks.process import set_up

set_up()

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from benchmarks import attention, gat, graphs, plots
from benchmarks.harness import Case, measure
from benchmarks.report import table
from benchmarks.running import record
from meshgraph.io.atomic import atomic_path


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.graph_attention", description=__doc__
    )
    parser.add_argument("files", nargs="*", type=Path, help="meshes (OBJ, PLY, GLB) or edge lists")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--quick", action="store_true", help="small graphs, and no compiling")
    parser.add_argument(
        "--no-compile",
        action="store_true",
        help="leave out compiled PyG, which takes most of the time",
    )
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    return parser.parse_args()


def _run_suite(
    suite: str,
    cases: Iterable[Case],
    plot: Callable[[dict[str, Any], Path], None],
    args: argparse.Namespace,
    total: int | None = None,
) -> None:
    rows = (measure(case, args.device) for case in cases)
    results = record(suite, rows, args.device, args.out, total)
    plot(results, args.out / f"{suite}.png")
    with atomic_path(args.out / f"{suite}.md") as scratch:
        scratch.write_text(table(suite, results) + "\n", "utf-8")


def _compare_on_files(args: argparse.Namespace, compile_peer: bool) -> None:
    try:
        # A "|" in a name would end its cell in the Markdown table.
        named = [(path.name.replace("|", "/"), graphs.read_graph(path)) for path in args.files]
    except (ValueError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    cases = (
        gat.model_case(name, graph, layer, args.device, compile_peer)
        for name, graph in named
        for layer in gat.LAYERS
    )
    _run_suite("gat", cases, plots.graph_attention, args, total=len(named) * len(gat.LAYERS))


def _compare_on_bundled_graphs(args: argparse.Namespace, compile_peer: bool) -> None:
    cases = gat.model_cases(args.device, args.quick, compile_peer)
    total = len(gat.graph_names(args.device, args.quick)) * len(gat.LAYERS)
    _run_suite("gat", cases, plots.graph_attention, args, total)
    _run_suite("density", attention.density_cases(args.device, args.quick), plots.density, args)


def main() -> None:
    args = _parse_arguments()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    compare = _compare_on_files if args.files else _compare_on_bundled_graphs
    compare(args, compile_peer=not (args.no_compile or args.quick))
    print(f"Wrote the tables, plots and raw data to {args.out}")


if __name__ == "__main__":
    main()
