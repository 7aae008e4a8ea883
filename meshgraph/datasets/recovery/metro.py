"""METRO's TSV sets."""

import base64
import io
import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from PIL import Image

from meshgraph.datasets.recovery.samples import Sample
from meshgraph.datasets.recovery.smpl_labels import SmplLabels, labelled_sample
from meshgraph.graphs import Body
from meshgraph.io.files import reading


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


class _TsvFile:
    """A TSV file whose rows are read one at a time, at the offsets in its ``.lineidx``."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets = np.array(_lines(path.with_suffix(".lineidx")), np.int64)

    def __len__(self) -> int:
        return len(self._offsets)

    def last_column(self, row: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self._offsets[row])
            return file.readline().rstrip().rpartition(b"\t")[2]


class _Description(NamedTuple):
    """What a set's YAML file says."""

    images: Path
    labels: Path
    linelist: Path | None
    is_composite: bool
    """Whether ``images`` and ``labels`` are lists of TSV files, and not one each."""


def _read_description(path: Path) -> _Description:
    folder = path.parent
    try:
        content = yaml.safe_load(path.read_bytes())
        return _Description(
            images=folder / content["img"],
            labels=folder / content["label"],
            linelist=folder / content["linelist"] if content.get("linelist") else None,
            is_composite=bool(content.get("composite")),
        )
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise ValueError(f"it must be YAML that names img and label ({error!r})") from error


def _open_tables(path: Path, is_list: bool, folder: Path) -> list[_TsvFile]:
    if is_list:
        return [_TsvFile(folder / name) for name in _lines(path)]
    return [_TsvFile(path)]


def _all_rows(tables: list[_TsvFile]) -> list[tuple[int, int]]:
    """The index of each person's table, and their row in it."""
    rows = []
    for table_index, table in enumerate(tables):
        rows += [(table_index, row) for row in range(len(table))]
    return rows


def _listed_rows(linelist: Path, tables: list[_TsvFile]) -> list[tuple[int, int]]:
    """Like :func:`_all_rows`, from lines that end in a table's index and a row, or only a row."""
    rows = []
    for line in _lines(linelist):
        *before, row = map(int, line.split())
        table_index = before[-1] if before else 0
        if not 0 <= row < len(tables[table_index]):
            raise ValueError("its linelist names a row that does not exist")
        rows.append((table_index, row))
    return rows


def _parse_labels(text: bytes) -> SmplLabels:
    person = json.loads(text)[0]
    return SmplLabels(
        centre=person["center"],
        scale=person["scale"],
        joints_2d=person["2d_joints"] if person.get("has_2d_joints") else None,
        joints_3d=person["3d_joints"] if person.get("has_3d_joints") else None,
        pose=person["pose"] if person.get("has_smpl") else None,
        betas=person.get("betas"),
    )


def _decode_image(text: bytes) -> Image.Image:
    stream = io.BytesIO(base64.b64decode(text))
    return Image.open(stream, formats=["JPEG", "PNG"]).convert("RGB")


class MetroBodies:
    """A source for :class:`~meshgraph.datasets.MixedBodies`.

    Args:
        description: The YAML file that names ``img``, ``label`` and ``linelist``. With
            ``composite``, the first two are lists of files.
    """

    def __init__(self, body: Body, description: str | os.PathLike[str]) -> None:
        self.body = body
        path = Path(description)
        with reading(path):
            files = _read_description(path)
            self._images = _open_tables(files.images, files.is_composite, path.parent)
            self._labels = _open_tables(files.labels, files.is_composite, path.parent)
            if list(map(len, self._images)) != list(map(len, self._labels)):
                raise ValueError("its pictures and labels differ in number")

            if files.linelist is None:
                self._rows = _all_rows(self._images)
            else:
                self._rows = _listed_rows(files.linelist, self._images)

    def __len__(self) -> int:
        return len(self._rows)

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        table, row = self._rows[index]
        try:
            labels = _parse_labels(self._labels[table].last_column(row))
            image = _decode_image(self._images[table].last_column(row))
            return labelled_sample(image, self.body, labels)
        except (ValueError, KeyError, IndexError, OSError) as error:
            path = self._labels[table].path
            raise ValueError(f"cannot use row {row} of {path}: {error}") from error
