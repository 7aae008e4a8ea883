"""3D Poses in the Wild, as it is published."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from meshgraph.datasets.recovery.bodies import Sample, joints_of
from meshgraph.datasets.recovery.smpl_labels import smpl_vertices
from meshgraph.geometry.crops import Crop
from meshgraph.graphs import Body
from meshgraph.io.images import read_image
from meshgraph.pickles import read_arrays

_KEYS = (
    "poses",
    "betas",
    "trans",
    "genders",
    "campose_valid",
    "cam_poses",
    "cam_intrinsics",
    "sequence",
)


class Pw3dBodies:
    """A source for :class:`~meshgraph.datasets.MixedBodies`: each person in each frame whose camera
    is valid. 2D labels and boxes are projected from the mesh.

    Args:
        root: The folder with ``sequenceFiles`` and ``imageFiles``.
        split: ``"train"``, ``"validation"`` or ``"test"``.
        gendered: SMPL files for ``"m"`` and ``"f"``, which the labels were fitted with. Without
            them ``body`` is posed for everyone, as in METRO's protocol.
    """

    def __init__(
        self,
        body: Body,
        root: str | os.PathLike[str],
        split: str,
        gendered: Mapping[str, str] | None = None,
    ) -> None:
        self.body, self.root, self.rows = body, Path(root), []
        self.bodies = {gender: Body.from_smpl(path) for gender, path in (gendered or {}).items()}
        for path in sorted((self.root / "sequenceFiles" / split).glob("*.pkl")):
            clip = read_arrays(path, _KEYS)
            if absent := [key for key in _KEYS if key not in clip]:
                raise ValueError(f"cannot read {path}: it lacks {', '.join(absent)}")
            for person, valid in enumerate(clip["campose_valid"]):
                self.rows += [(clip, person, frame) for frame in np.flatnonzero(valid)]
        if not self.rows:
            raise ValueError(f"there are no sequences in {self.root / 'sequenceFiles' / split}")

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        clip, person, frame = self.rows[index]
        body, camera = self.bodies.get(clip["genders"][person], self.body), clip["cam_poses"][frame]
        world = (
            smpl_vertices(body, clip["poses"][person][frame], clip["betas"][person])
            + clip["trans"][person][frame]
        )
        vertices = world @ camera[:3, :3].T + camera[:3, 3]
        joints = joints_of(self.body, vertices)

        def project(points: np.ndarray) -> np.ndarray:
            rays = points @ clip["cam_intrinsics"].T
            return rays[:, :2] / rays[:, 2:].clip(1e-3)

        outline = project(vertices)
        image = read_image(
            self.root / "imageFiles" / str(clip["sequence"]) / f"image_{frame:05}.jpg"
        )
        crop = Crop.around(np.concatenate([outline.min(0), outline.max(0)]), 1)
        return Sample(
            image, crop, np.column_stack([project(joints[:, :3]), joints[:, 3]]), joints, vertices
        )
