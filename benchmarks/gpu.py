"""Runs the GPU tests and then the GPU benchmarks, and writes the raw results to a folder.

It needs the core dependencies and pytest, no network and no installation, and stops within eight
minutes. Without CUDA, the tests run in Triton's interpreter and nothing is timed.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
_SECONDS, _TEST_SECONDS = 460, 240
_ATTENTION = [f"tests/ops/test_{name}.py" for name in ("attention", "attention_op", "blocks")]
_TESTS = {
    "tests-edge": [*_ATTENTION, "tests/ops/test_additive_scores.py", "-k", "triton"],
    "tests-block": [*_ATTENTION, "-k", "block and not triton"],
    "tests-deformable": ["tests/ops/test_deformable.py", "-k", "triton"],
    "tests-full-size": ["tests/ops/test_gpu.py"],
}


def _run_together(commands: Mapping[str, Sequence[str]], folder: Path, deadline: float) -> bool:
    """Runs Python commands side by side, each with a log, and says if all succeeded in time."""
    env = os.environ | {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // len(commands)))}
    running, succeeded = {}, True
    for name, args in commands.items():
        with (folder / f"{name}.log").open("w") as log:
            running[name] = subprocess.Popen(
                [sys.executable, "-u", *args], cwd=ROOT, env=env, stdout=log, stderr=log
            )
    for name, process in running.items():
        try:
            verdict = "FAILED" if process.wait(max(0, deadline - time.monotonic())) else "ok"
        except subprocess.TimeoutExpired:
            process.kill()
            verdict = "OUT OF TIME"
        print(f"{name}: {verdict}, see {folder / name}.log", flush=True)
        succeeded &= verdict == "ok"
    return succeeded


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, start = parser.parse_args().folder.resolve(), time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    has_cuda = torch.cuda.is_available()
    tests = {
        name: ["-m", "pytest", "-v", "-p", "no:cacheprovider", *args]
        for name, args in _TESTS.items()
    }
    succeeded = _run_together(tests, folder, start + (_TEST_SECONDS if has_cuda else _SECONDS))
    if not has_cuda:
        print("No CUDA device: the kernels ran in Triton's interpreter, and nothing was timed.")
        return int(not succeeded)
    timing = [
        "-m",
        "benchmarks",
        "deformable",
        "attention",
        "gat",
        "--device",
        "cuda",
        "--out",
        str(folder),
    ]
    succeeded &= _run_together({"benchmarks": timing}, folder, start + _SECONDS)
    return int(not succeeded)


if __name__ == "__main__":
    sys.exit(main())
