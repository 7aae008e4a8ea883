"""Runs a suite, and writes its raw results with the hardware and the versions."""

import json
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from benchmarks.report import table
from meshgraph.io.atomic import atomic_path


def _processor() -> str:
    from llvmlite.binding import get_host_cpu_name

    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.processor()
    return f"{name} ({get_host_cpu_name()})"


def environment(device: torch.device) -> dict[str, Any]:
    packages = ["torch", "torch-geometric", "numba" if device.type == "cpu" else "triton"]
    return {
        "hardware": _processor() if device.type == "cpu" else torch.cuda.get_device_name(device),
        "threads": torch.get_num_threads(),
        "versions": {
            "Python": platform.python_version(),
            **{name: version(name) for name in packages},
        },
    }


def record(
    suite: str,
    rows: Iterable[dict[str, Any]],
    device: torch.device,
    folder: Path,
    total: int | None = None,
) -> dict[str, Any]:
    """Saves after each row, so that an interrupted run keeps what it has; then prints the table."""
    results = environment(device) | {"rows": []}
    for row in tqdm(rows, suite, total, unit=" cases"):
        results["rows"].append(row)
        compact = json.dumps(results, separators=(",", ":"))
        one_row_a_line = compact.replace('{"case"', '\n{"case"')
        with atomic_path(folder / f"{suite}-{device.type}.json") as scratch:
            scratch.write_text(one_row_a_line + "\n")
    print(table(suite, results), flush=True)
    return results
