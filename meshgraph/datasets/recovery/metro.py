"""METRO's TSV sets."""

import base64
import io
import json
import os
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from meshgraph.datasets.recovery.bodies import Sample
from meshgraph.datasets.recovery.smpl_labels import labelled_sample
from meshgraph.graphs import Body
from meshgraph.io.files import reading


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


class _Table:
    """A TSV file whose rows are read one at a time, at the offsets in its ``.lineidx``."""

    def __init__(self, path: Path) -> None:
        self.path, self.offsets = path, np.array(_lines(path.with_suffix(".lineidx")), np.int64)

    def last_column(self, row: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offsets[row])
            return file.readline().rstrip().rpartition(b"\t")[2]


class MetroBodies:
    """A source for :class:`~meshgraph.datasets.MixedBodies`.

    Args:
        description: The YAML file that names ``img``, ``label`` and ``linelist``. With
            ``composite``, the first two are lists of files.
    """

    def __init__(self, body: Body, description: str | os.PathLike[str]) -> None:
        self.body, path = body, Path(description)
        with reading(path):
            try:
                about = yaml.safe_load(path.read_bytes())
                names = [path.parent / about[key] for key in ("img", "label")]
            except (yaml.YAMLError, KeyError, TypeError) as error:
                raise ValueError(f"it must be YAML that names img and label ({error!r})") from error
            files = [
                [path.parent / n for n in _lines(name)] if about.get("composite") else [name]
                for name in names
            ]
            self.images, self.labels = ([_Table(file) for file in listed] for listed in files)
            if [len(t.offsets) for t in self.images] != [len(t.offsets) for t in self.labels]:
                raise ValueError("its pictures and labels differ in number")
            self.rows = [
                (s, row) for s, table in enumerate(self.images) for row in range(len(table.offsets))
            ]
            if about.get("linelist"):
                listed = (
                    [0, *map(int, line.split())] for line in _lines(path.parent / about["linelist"])
                )
                self.rows = [(numbers[-2], numbers[-1]) for numbers in listed]
            if not all(0 <= row < len(self.images[source].offsets) for source, row in self.rows):
                raise ValueError("its linelist names a row that does not exist")

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        source, row = self.rows[index]
        try:
            label = json.loads(self.labels[source].last_column(row))[0]
            image = Image.open(
                io.BytesIO(base64.b64decode(self.images[source].last_column(row))),
                formats=["JPEG", "PNG"],
            )
            flat, solid, pose = (
                label[key] if label.get(flag) else None
                for key, flag in (
                    ("2d_joints", "has_2d_joints"),
                    ("3d_joints", "has_3d_joints"),
                    ("pose", "has_smpl"),
                )
            )
            return labelled_sample(
                image.convert("RGB"),
                self.body,
                label["center"],
                label["scale"],
                flat,
                solid,
                pose,
                label.get("betas"),
            )
        except (ValueError, KeyError, IndexError, OSError) as error:
            raise ValueError(
                f"cannot use row {row} of {self.labels[source].path}: {error}"
            ) from error
