"""Compares graph attention, in stock PyG models and after ``accelerate``, on any graph."""

from benchmarks.process import set_up

set_up()

import argparse
from pathlib import Path

import torch

from benchmarks import attention, gat, graphs, plots
from benchmarks.harness import measure
from benchmarks.report import table
from benchmarks.running import record
from meshgraph.io.atomic import atomic_path


def main() -> None:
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
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    try:
        own = [(path.name.replace("|", "/"), graphs.read_graph(path)) for path in args.files]
    except (ValueError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    compiled = not (args.no_compile or args.quick)
    cases = (
        gat.model_case(*graph, layer, args.device, compiled)
        for graph in own
        for layer in gat.LAYERS
    )
    count = len(gat.LAYERS) * (len(own) or len(gat.graph_names(args.device, args.quick)))
    suites = {
        "gat": (
            cases if own else gat.model_cases(args.device, args.quick, compiled),
            count,
            plots.graph_attention,
        )
    }
    if not own:
        suites["density"] = (attention.density_cases(args.device, args.quick), None, plots.density)
    for suite, (cases, total, plot) in suites.items():
        results = record(
            suite, (measure(case, args.device) for case in cases), args.device, args.out, total
        )
        plot(results, args.out / f"{suite}.png")
        with atomic_path(args.out / f"{suite}.md") as scratch:
            scratch.write_text(table(suite, results) + "\n", "utf-8")
    print(f"Wrote the tables, plots and raw data to {args.out}")


if __name__ == "__main__":
    main()
