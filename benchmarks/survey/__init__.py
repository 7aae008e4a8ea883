"""Everything else that users call, at a usual size and at ten times that, beside a peer or floor.

Each module yields what is called, on what, the call, what it is set beside, and that call.
"""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import beside
from benchmarks.survey import layers, meshes, motions, pictures, processes


def survey_rows(quick: bool) -> Iterator[dict[str, Any]]:
    for scale in [1] if quick else [1, 10]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)  # later groups read what earlier ones wrote
            for call, size, *rest in itertools.chain(
                layers.entries(scale),
                *(group.entries(scale, folder) for group in (meshes, motions, pictures)),
                processes.entries(folder) if scale == 10 else (),
            ):
                yield beside({"call": call, "input": size}, *rest)
