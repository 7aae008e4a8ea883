"""The command line on a machine that lacks a package."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_without(package, argument):
    lines = [
        "import sys",
        f"sys.modules[{package!r}] = None",
        "from meshgraph.cli import main",
        f"main([{argument!r}])",
    ]
    command = [sys.executable, "-c", "\n".join(lines)]
    return subprocess.run(command, cwd=ROOT, text=True, capture_output=True)


def test_help_needs_no_torch():
    assert "lift" in run_without("torch", "--help").stdout


def test_a_missing_extra_is_named():
    assert 'pip install ".[train]"' in run_without("lightning", "train").stderr
