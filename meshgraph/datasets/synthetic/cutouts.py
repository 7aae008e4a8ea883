"""Renders of motion capture without a background, which are made once and kept in files."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import roma
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from meshgraph.datasets.synthetic.renders import SyntheticBodies
from meshgraph.geometry.raster import rasterize
from meshgraph.graphs import Body
from meshgraph.io.atomic import atomic_path
from meshgraph.models import CropPoseNet

SIDE = 232
"""Of a cutout, in pixels."""
CHUNK = 64
"""Cutouts in a file."""
_FINER = 2  # samples along each side of a pixel
_SHARING_CLOTH = 8  # cutouts in a row
_ANKLE_BEND = np.array([0.1, 0.0, 0.0])  # radians about x, y and z; toes down is positive
_ANKLE_SPREAD = np.array([0.28, 0.25, 0.1])


class _Figures(SyntheticBodies):
    """Whole bodies with heels and toes. Reposing keeps ankles stiff, so they are bent at random."""

    labels = CropPoseNet.skeleton
    cut_chance = 0.0

    def _shaped(self, random: np.random.Generator) -> Tensor:
        vertices = super()._shaped(random)
        rig = self.body.rig
        for side in ("left", "right"):
            ankle = rig.skeleton.index(f"{side}_ankle")
            share = rig.skinning[:, ankle] + rig.skinning[:, rig.skeleton.index(f"{side}_foot")]
            bend = torch.from_numpy(random.normal(_ANKLE_BEND, _ANKLE_SPREAD)).float()
            offsets = vertices - rig.regressor[ankle] @ vertices
            moves = offsets @ roma.rotvec_to_rotmat(bend).T - offsets
            vertices = vertices + share.unsqueeze(1) * moves
        return vertices

    def cutout(self, cloth: Image.Image, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """An image, its keypoints, its box and its area, as in :func:`read_cutouts`."""
        figure = self.figure(0, cloth, random)
        points = figure.points + torch.tensor([SIDE / 2, SIDE / 2, 0])
        rgba = torch.nn.functional.pad(figure.colours.clamp(0, 1), (0, 1), value=1) * 255 + 0.5
        fine, _ = rasterize(points * _FINER, self.body.faces, rgba, SIDE * _FINER, SIDE * _FINER)
        # Pillow's mode for colours that are multiplied by their opacity.
        layer = Image.frombytes(
            "RGBa", (SIDE * _FINER, SIDE * _FINER), fine.byte().numpy().tobytes()
        )
        image = np.frombuffer(layer.reduce(_FINER).tobytes(), np.uint8).reshape(SIDE, SIDE, 4)
        box = torch.cat(points[:, :2].aminmax(dim=0))
        area = np.array(image[..., 3].sum() / 255, np.float32)
        return image, (figure.keypoints + SIDE / 2).numpy(), box.numpy(), area

    def write(self, path: Path, chunk: int) -> None:
        random = np.random.default_rng(chunk)
        cutouts = []
        for index in range(CHUNK):
            if index % _SHARING_CLOTH == 0:
                cloth = self._background(random).reduce(4)
            cutouts.append(self.cutout(cloth, random))
        images, keypoints, boxes, areas = map(np.stack, zip(*cutouts, strict=True))
        with atomic_path(path) as scratch:
            np.savez_compressed(
                scratch, images=images, keypoints=keypoints, boxes=boxes, areas=areas
            )


class _Jobs(Dataset):
    def __init__(self, figures: _Figures, files: list[Path]) -> None:
        self.figures = figures
        self.files = files

    def __getitem__(self, chunk: int) -> int:
        self.figures.write(self.files[chunk], chunk)
        return chunk


def read_cutouts(path: Path) -> dict[str, Tensor]:
    """One file's ``images``, ``keypoints``, ``boxes`` and ``areas``, in pixels.

    Images are ``[64, S, S, 4]`` bytes, whose colours are multiplied by their opacity.
    """
    with np.load(path, allow_pickle=False) as arrays:
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


class Cutouts:
    """The bundled body in varied poses, seen from all sides, for :class:`PersonCrops`.

    Files that are missing are rendered when this is built. Each depends only on its number and on
    the data, so the work resumes and can be extended.

    Args:
        mocap: With ``held_out``, as for :class:`~meshgraph.datasets.MocapPoses`. Its training part
            is used.
        folder: Where the files are kept.
        count: How many cutouts, rounded up to a multiple of 64.
        cloth: A COCO folder, whose training photos give patterns for clothes.
        workers: Processes that render; with 0, this one does.

    Attributes:
        files: For :func:`read_cutouts`.
    """

    def __init__(
        self,
        mocap: str | os.PathLike[str],
        folder: str | os.PathLike[str],
        count: int,
        cloth: str | os.PathLike[str] | None = None,
        held_out: Sequence[str] = (),
        workers: int = 0,
    ) -> None:
        if count < 1:
            raise ValueError(f"the count of cutouts must be positive, got {count}")
        # Other data gets other files.
        clips = sorted((path.name, path.stat().st_size) for path in Path(mocap).rglob("*.*"))
        about = (clips, list(held_out), cloth and Path(cloth).name)
        digest = hashlib.sha256(repr(about).encode()).hexdigest()[:16]
        chunks = range(-(-count // CHUNK))
        self.files = [Path(folder) / f"{digest}-{chunk:05}.npz" for chunk in chunks]
        if not (missing := [chunk for chunk in chunks if not self.files[chunk].exists()]):
            return
        figures = _Figures(Body.default(), mocap, cloth, part="train", held_out=held_out, vary=True)
        # Compiles the rasteriser once, and not in every worker.
        figures.cutout(Image.new("RGB", (1, 1)), np.random.default_rng(0))
        jobs = DataLoader(_Jobs(figures, self.files), None, sampler=missing, num_workers=workers)
        with torch.random.fork_rng(devices=[]):  # a loader draws a seed
            for _ in tqdm(jobs, "rendering", leave=False, disable=None):
                pass
