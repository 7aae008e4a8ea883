"""SPIN's ``.npz`` label files."""

import os
from pathlib import Path

import numpy as np

from meshgraph.datasets.recovery.samples import Sample
from meshgraph.datasets.recovery.smpl_labels import SmplLabels, labelled_sample
from meshgraph.graphs import Body
from meshgraph.io.images import read_image
from meshgraph.pickles import read_arrays

_REQUIRED_KEYS = ("imgname", "center", "scale")
_OPTIONAL_KEYS = ("part", "S", "pose", "shape", "has_smpl")


def _read_columns(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The file's arrays, each of which has a row for each person."""
    columns = read_arrays(path, _REQUIRED_KEYS + _OPTIONAL_KEYS)
    needed = (*_REQUIRED_KEYS, "shape") if "pose" in columns else _REQUIRED_KEYS
    absent = [key for key in needed if key not in columns]
    if absent:
        raise ValueError(f"cannot read {path}: it lacks {', '.join(absent)}")

    uneven = [key for key, column in columns.items() if len(column) != len(columns["imgname"])]
    if uneven:
        raise ValueError(f"cannot read {path}: {', '.join(uneven)} and imgname differ in length")
    return columns


class SpinBodies:
    """A source for :class:`~meshgraph.datasets.MixedBodies`.

    Args:
        labels: The file, with ``imgname``, ``center`` and ``scale``, and any of ``part``, ``S``,
            ``pose``, ``shape`` and ``has_smpl``.
        images: The folder that ``imgname`` is relative to.
    """

    def __init__(
        self, body: Body, labels: str | os.PathLike[str], images: str | os.PathLike[str]
    ) -> None:
        self.body = body
        self.images = Path(images)
        self._columns = _read_columns(labels)

    def __len__(self) -> int:
        return len(self._columns["imgname"])

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        row = {key: column[index] for key, column in self._columns.items()}
        image = read_image(self.images / os.fsdecode(row["imgname"]))
        labels = SmplLabels(
            centre=row["center"],
            scale=row["scale"],
            joints_2d=row.get("part"),
            joints_3d=row.get("S"),
            pose=row.get("pose") if row.get("has_smpl", True) else None,
            betas=row.get("shape"),
        )
        return labelled_sample(image, self.body, labels)
