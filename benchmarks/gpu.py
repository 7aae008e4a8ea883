"""Runs the GPU tests and then the GPU benchmarks, and writes logs and raw results to a folder.

It needs the core dependencies, pytest and pytest-xdist, no network and no installation, and stops
within eight minutes. Without CUDA, the tests run in Triton's interpreter and nothing is timed.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
_TIME_LIMIT_SECONDS = 460
_CORES = min(os.cpu_count() or 1, 16)
_NUM_CASES = {"gat": 15, "attention": 4, "deformable": 2}
_PYTEST_ARGS = [
    *("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-n", str(_CORES)),
    *("tests/test_cuda.py", "tests/ops"),
    *("-k", "triton or block or cuda or gpu or sorted"),
]


def _run(args: Sequence[str], log: Path, deadline: float) -> str:
    """Runs Python on one thread, and says how that ended."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", *args],
            cwd=ROOT,
            env=os.environ | {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"},
            stdout=output,
            stderr=output,
        )
    try:
        return "FAILED" if process.wait(max(0, deadline - time.monotonic())) else "ok"
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then stops its workers
        return "OUT OF TIME"


def _benchmark_args(suites: Sequence[str], folder: Path) -> list[str]:
    return ["-m", "benchmarks", *suites, "--device=cuda", "--threads=1", f"--out={folder}"]


def _warm_caches(deadline: float) -> None:
    """Fills the compilers' caches on all cores, by running each case and dropping its timings."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_CORES) as pool:
        for suite, count in _NUM_CASES.items():
            for case in range(count):
                args = [*_benchmark_args([suite], Path(scratch)), f"--cases={case}"]
                pool.submit(_run, args, Path(os.devnull), deadline)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["tests", "benchmarks"])
    args = parser.parse_args()
    folder = args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + _TIME_LIMIT_SECONDS

    steps = {"tests": _PYTEST_ARGS, "benchmarks": _benchmark_args([*reversed(_NUM_CASES)], folder)}
    if args.only:
        steps = {args.only: steps[args.only]}
    if not torch.cuda.is_available():
        print("No CUDA device: the kernels run in Triton's interpreter, and nothing is timed.")
        steps.pop("benchmarks", None)
    succeeded = True
    for name, command in steps.items():
        if name == "benchmarks":
            _warm_caches(deadline)
        log = folder / f"{name}.log"
        verdict = _run(command, log, deadline)
        print(f"{name}: {verdict}, see {log}", flush=True)
        succeeded &= verdict == "ok"
    return int(not succeeded)


if __name__ == "__main__":
    sys.exit(main())
