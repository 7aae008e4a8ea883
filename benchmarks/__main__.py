"""Runs benchmark suites, and writes their raw results with the hardware and the versions."""

import argparse
import json
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from benchmarks import attention, deformable, layers, lifting
from benchmarks.harness import measure
from benchmarks.report import RESULTS, table
from benchmarks.startup import startup_rows
from meshgraph.io.atomic import atomic_path

SUITES = {
    "attention": attention.body_cases,
    "scaling": attention.scaling_cases,
    "deformable": deformable.op_cases,
    "transformer": layers.transformer_cases,
    "sgat": layers.sgat_cases,
    "lifting": lifting.lift_cases,
}
COMMANDS = {"command": lifting.command_rows, "startup": startup_rows}  # timed as whole processes
NAMES = [*SUITES, *COMMANDS]


def environment(device: torch.device) -> dict[str, Any]:
    from llvmlite.binding import get_host_cpu_name

    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    cpu = f"{model[1] if model else platform.processor()} ({get_host_cpu_name()})"
    packages = ["torch", "torch-geometric", "numba" if device.type == "cpu" else "triton"]
    return {
        "hardware": cpu if device.type == "cpu" else torch.cuda.get_device_name(device),
        "threads": torch.get_num_threads(),
        "versions": {
            "Python": platform.python_version(),
            **{name: version(name) for name in packages},
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="only the smallest cases")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("benchmark-results"),
        help=f"the docs are made from benchmarks/{RESULTS.name}",
    )
    args = parser.parse_args()
    if unknown := set(args.suites) - set(NAMES):
        parser.error(f"unknown suite {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    torch.set_num_threads(args.threads)
    for suite in args.suites or NAMES:
        torch.manual_seed(0)
        if suite in COMMANDS:
            rows = COMMANDS[suite](args.quick)
        else:
            rows = (measure(case, args.device) for case in SUITES[suite](args.device, args.quick))
        results = environment(args.device) | {"rows": []}
        for row in tqdm(rows, desc=suite, unit=" cases"):
            results["rows"].append(row)
            with atomic_path(args.out / f"{suite}-{args.device.type}.json") as scratch:
                scratch.write_text(
                    json.dumps(results, separators=(",", ":")).replace('{"case"', '\n{"case"')
                    + "\n"
                )
        print(table(suite, results), flush=True)


if __name__ == "__main__":
    main()
