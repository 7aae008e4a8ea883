"""Runs Python as a user does, in a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
_PROGRESS_BAR = re.compile(r"\d+%\||\[\d\d:\d\d[<,]")


def environment(**variables):
    """Without the filter that commands and examples in the tests' own process hand down."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONWARNINGS"}
    return inherited | {"PYTHONPATH": str(ROOT)} | variables


def python(folder, *words, **variables):
    return subprocess.run(
        [sys.executable, *map(str, words)],
        cwd=folder,
        env=environment(**variables),
        text=True,
        capture_output=True,
    )


def notices(stderr):
    """Every line that is not a progress bar."""
    return [line for line in stderr.splitlines() if line.strip() and not _PROGRESS_BAR.search(line)]


def quiet_python(folder, *words, **variables):
    """What a program prints. It must succeed, and print no warning or log message."""
    result = python(folder, *words, **variables)
    assert result.returncode == 0, result.stderr
    assert not notices(result.stderr), result.stderr
    return result.stdout
