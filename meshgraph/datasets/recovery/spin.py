"""SPIN's ``.npz`` label files."""

import os
from pathlib import Path

import numpy as np

from meshgraph.datasets.recovery.bodies import Sample
from meshgraph.datasets.recovery.smpl_labels import labelled_sample
from meshgraph.graphs import Body
from meshgraph.io.images import read_image
from meshgraph.pickles import read_arrays

_REQUIRED, _OPTIONAL = ("imgname", "center", "scale"), ("part", "S", "pose", "shape", "has_smpl")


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
        self.body, self.images, self.columns = (
            body,
            Path(images),
            read_arrays(labels, _REQUIRED + _OPTIONAL),
        )
        needed = _REQUIRED + ("shape",) * ("pose" in self.columns)
        if absent := [key for key in needed if key not in self.columns]:
            raise ValueError(f"cannot read {labels}: it lacks {', '.join(absent)}")
        if uneven := [key for key, column in self.columns.items() if len(column) != len(self)]:
            raise ValueError(
                f"cannot read {labels}: {', '.join(uneven)} and imgname differ in length"
            )

    def __len__(self) -> int:
        return len(self.columns["imgname"])

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        row = {key: column[index] for key, column in self.columns.items()}
        image, pose = read_image(self.images / os.fsdecode(row["imgname"])), row.get("pose")
        labels = (
            row.get("part"),
            row.get("S"),
            pose if row.get("has_smpl", 1) else None,
            row.get("shape"),
        )
        return labelled_sample(image, self.body, row["center"], row["scale"], *labels)
