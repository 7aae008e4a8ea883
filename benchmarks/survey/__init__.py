"""Everything else that users call, at a usual size and ten times that, beside a peer or floor."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import beside
from benchmarks.survey import layers, meshes, motions, pictures, processes
from benchmarks.survey.entry import Entry

_LARGE_SCALE = 10


def _entries(scale: int, folder: Path) -> Iterator[Entry]:
    """Later groups read the files that earlier ones wrote to ``folder``."""
    yield from layers.entries(scale)
    yield from meshes.entries(scale, folder)
    yield from motions.entries(scale, folder)
    yield from pictures.entries(scale, folder)
    if scale == _LARGE_SCALE:
        yield from processes.entries(folder)


def survey_rows(quick: bool) -> Iterator[dict[str, Any]]:
    for scale in [1] if quick else [1, _LARGE_SCALE]:
        with tempfile.TemporaryDirectory() as folder:
            for entry in _entries(scale, Path(folder)):
                labels = {"call": entry.name, "input": entry.size}
                yield beside(labels, entry.call, entry.baseline_name, entry.baseline)
