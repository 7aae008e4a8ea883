"""Imports and commands, each in a new process."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.survey.entry import Entry


def _python(*args: str | Path) -> Callable[[], bytes]:
    return partial(subprocess.check_output, [sys.executable, *args], stderr=subprocess.DEVNULL)


def entries(folder: Path) -> Iterator[Entry]:
    import_pyg = _python("-c", "import torch_geometric.nn")
    yield Entry(
        name="import meshgraph.nn",
        size="",
        call=_python("-c", "import meshgraph.nn"),
        baseline_name="importing PyG",
        baseline=import_pyg,
    )
    yield Entry(
        name="meshgraph --help",
        size="",
        call=_python("-m", "meshgraph", "--help"),
        baseline_name="starting Python",
        baseline=_python("-c", ""),
    )
    photo = folder / "photos" / "a.jpg"
    for command in ("detect", "recover"):
        yield Entry(
            name=f"meshgraph {command}",
            size="one photo",
            call=_python("-m", "meshgraph", command, photo, "-o", folder / "out"),
            baseline_name="importing PyG",
            baseline=import_pyg,
        )
