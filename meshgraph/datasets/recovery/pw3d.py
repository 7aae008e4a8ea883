"""3D Poses in the Wild, as it is published."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from meshgraph.datasets.recovery.samples import Sample, regressed_joints
from meshgraph.datasets.recovery.smpl_labels import smpl_vertices
from meshgraph.geometry.crops import Crop
from meshgraph.graphs import Body
from meshgraph.io.images import read_image
from meshgraph.pickles import read_arrays


class _Clip(NamedTuple):
    """A sequence of ``T`` frames, by the file's own keys. Each list has an item for each person."""

    poses: list[np.ndarray]
    """``[T, 72]``: SMPL's rotation vectors."""
    betas: list[np.ndarray]
    """SMPL's shape coefficients."""
    trans: list[np.ndarray]
    """``[T, 3]``: translations in the world."""
    genders: list[str]
    campose_valid: list[np.ndarray]
    """``[T]``: whether the camera is aligned with the person."""
    cam_poses: np.ndarray
    """``[T, 4, 4]``: from the world to the camera."""
    cam_intrinsics: np.ndarray
    """``[3, 3]``."""
    sequence: str
    """The name of the folder of frames."""

    def project(self, points: np.ndarray) -> np.ndarray:
        """From camera axes ``[N, 3]`` to pixels ``[N, 2]``."""
        rays = points @ self.cam_intrinsics.T
        depth = rays[:, 2:].clip(min=1e-3)
        return rays[:, :2] / depth


def _read_clip(path: Path) -> _Clip:
    content = read_arrays(path, _Clip._fields)
    absent = [key for key in _Clip._fields if key not in content]
    if absent:
        raise ValueError(f"cannot read {path}: it lacks {', '.join(absent)}")
    return _Clip(**content)


class Pw3dBodies:
    """A source for :class:`~meshgraph.datasets.MixedBodies`.

    It has each person in each frame whose camera is valid. 2D labels and boxes are projected from
    the mesh.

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
        self.body = body
        self.root = Path(root)
        smpl_files = gendered or {}
        self._gendered = {gender: Body.from_smpl(path) for gender, path in smpl_files.items()}

        folder = self.root / "sequenceFiles" / split
        self._rows: list[tuple[_Clip, int, int]] = []  # a clip, a person and a frame
        for path in sorted(folder.glob("*.pkl")):
            clip = _read_clip(path)
            for person, is_valid in enumerate(clip.campose_valid):
                self._rows += [(clip, person, frame) for frame in np.flatnonzero(is_valid).tolist()]
        if not self._rows:
            raise ValueError(f"there are no sequences in {folder}")

    def __len__(self) -> int:
        return len(self._rows)

    def _vertices_in_camera(self, clip: _Clip, person: int, frame: int) -> np.ndarray:
        body = self._gendered.get(clip.genders[person], self.body)
        posed = smpl_vertices(body, clip.poses[person][frame], clip.betas[person])
        in_world = posed + clip.trans[person][frame]
        extrinsics = clip.cam_poses[frame]
        rotation, translation = extrinsics[:3, :3], extrinsics[:3, 3]
        return in_world @ rotation.T + translation

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        clip, person, frame = self._rows[index]
        vertices = self._vertices_in_camera(clip, person, frame)
        joints = regressed_joints(self.body, vertices)
        positions, is_labelled = joints[:, :3], joints[:, 3]
        keypoints = np.column_stack([clip.project(positions), is_labelled])

        vertex_pixels = clip.project(vertices)
        box = np.concatenate([vertex_pixels.min(0), vertex_pixels.max(0)])
        image = read_image(self.root / "imageFiles" / str(clip.sequence) / f"image_{frame:05}.jpg")
        return Sample(image, Crop.around(box, margin=1), keypoints, joints, vertices)
