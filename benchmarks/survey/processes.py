"""Imports and commands, each in a new process."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Entry


def _python(*words: str | Path) -> Callable[[], bytes]:
    return partial(subprocess.check_output, [sys.executable, *words], stderr=subprocess.DEVNULL)


def entries(folder: Path) -> Iterator[Entry]:
    pyg, bare = _python("-c", "import torch_geometric.nn"), _python("-c", "")
    yield "import meshgraph.nn", "", _python("-c", "import meshgraph.nn"), "importing PyG", pyg
    yield "meshgraph --help", "", _python("-m", "meshgraph", "--help"), "starting Python", bare
    for name in ("detect", "recover"):
        call = _python("-m", "meshgraph", name, folder / "photos" / "a.jpg", "-o", folder / "out")
        yield f"meshgraph {name}", "one photo", call, "importing PyG", pyg
