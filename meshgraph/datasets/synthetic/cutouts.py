"""Renders of motion capture without a background, which are made once and kept in files."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from meshgraph.datasets.coco import Photo, read_coco
from meshgraph.datasets.lifting.mocap import MocapPoses
from meshgraph.datasets.synthetic.backgrounds import random_background
from meshgraph.datasets.synthetic.figures import Figure, FigureMaker
from meshgraph.geometry.raster import rasterize
from meshgraph.graphs import Body
from meshgraph.io.atomic import atomic_path
from meshgraph.models import CropPoseNet

CUTOUT_SIDE = 232
"""In pixels."""
CUTOUTS_PER_FILE = 64

_CUTOUTS_PER_CLOTH = 8
_SUPERSAMPLING = 2  # samples along each side of a pixel


class CutoutChunk(NamedTuple):
    """The ``B`` cutouts of one file, in pixels. The fields' names are the file's keys."""

    images: Tensor
    """``[B, S, S, 4]`` bytes: RGBA with premultiplied alpha."""
    keypoints: Tensor
    """``[B, 23, 2]``."""
    boxes: Tensor
    """``[B, 4]``: x0, y0, x1, y1."""
    areas: Tensor
    """``[B]``: how many pixels each person covers."""


def read_cutouts(path: Path) -> CutoutChunk:
    """Reads one of the ``files`` of a :class:`Cutouts`."""
    with np.load(path, allow_pickle=False) as arrays:
        return CutoutChunk._make(torch.from_numpy(arrays[name]) for name in CutoutChunk._fields)


def _write_cutouts(path: Path, chunk: CutoutChunk) -> None:
    arrays = {name: column.numpy() for name, column in chunk._asdict().items()}
    with atomic_path(path) as scratch:
        np.savez_compressed(scratch, **arrays)


def _render(figure: Figure, faces: Tensor) -> CutoutChunk:
    """One cutout, without the chunk's dimension."""
    middle = CUTOUT_SIDE / 2
    points = figure.points + torch.tensor([middle, middle, 0])
    rgba = functional.pad(figure.colours.clamp(0, 1), (0, 1), value=1)
    byte_values = rgba * 255 + 0.5  # so that the conversion to bytes rounds

    fine_side = CUTOUT_SIDE * _SUPERSAMPLING
    fine, _ = rasterize(points * _SUPERSAMPLING, faces, byte_values, fine_side, fine_side)
    # "RGBa" is Pillow's mode for premultiplied alpha.
    picture = Image.frombytes("RGBa", (fine_side, fine_side), fine.byte().numpy().tobytes())
    reduced = picture.reduce(_SUPERSAMPLING).tobytes()
    image = np.frombuffer(reduced, np.uint8).reshape(CUTOUT_SIDE, CUTOUT_SIDE, 4)

    alpha = image[..., 3]
    return CutoutChunk(
        images=torch.tensor(image),
        keypoints=figure.keypoints + middle,
        boxes=torch.cat(points[:, :2].aminmax(dim=0)),
        areas=torch.tensor(alpha.sum() / 255, dtype=torch.float32),
    )


class _RenderJobs(Dataset):
    """Asking for item ``i`` writes file ``i``, so that a ``DataLoader`` shares the work out."""

    def __init__(self, figures: FigureMaker, cloth_photos: list[Photo], files: list[Path]) -> None:
        self.figures = figures
        self.cloth_photos = cloth_photos
        self.files = files

    def cutout(self, cloth: Image.Image, random: np.random.Generator) -> CutoutChunk:
        return _render(self.figures.make(cloth, random), self.figures.body.faces)

    def __getitem__(self, index: int) -> int:
        random = np.random.default_rng(index)
        cutouts = []
        for _ in range(CUTOUTS_PER_FILE // _CUTOUTS_PER_CLOTH):
            cloth = random_background(self.cloth_photos, random).reduce(4)
            cutouts += [self.cutout(cloth, random) for _ in range(_CUTOUTS_PER_CLOTH)]
        columns = (torch.stack(column) for column in zip(*cutouts, strict=True))
        _write_cutouts(self.files[index], CutoutChunk._make(columns))
        return index

    def run(self, indices: list[int], workers: int) -> None:
        """Writes the files with these indices."""
        # Compiles the rasteriser once, and not in every worker.
        self.cutout(Image.new("RGB", (1, 1)), np.random.default_rng(0))
        loader = DataLoader(self, batch_size=None, sampler=indices, num_workers=workers)
        with torch.random.fork_rng(devices=[]):  # a DataLoader advances the global generator
            for _ in tqdm(loader, "rendering", leave=False, disable=None):
                pass


def _fingerprint(
    mocap: str | os.PathLike[str], held_out: Sequence[str], cloth: str | os.PathLike[str] | None
) -> str:
    """The start of the files' names, so that other data gets other files."""
    clips = sorted((path.name, path.stat().st_size) for path in Path(mocap).rglob("*.*"))
    cloth_name = cloth and Path(cloth).name
    description = repr((clips, list(held_out), cloth_name))
    return hashlib.sha256(description.encode()).hexdigest()[:16]


class Cutouts:
    """The bundled body in varied poses, seen from all sides, for :class:`PersonCrops`.

    Files that are missing are rendered when this is built. Each depends only on its index and on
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
        fingerprint = _fingerprint(mocap, held_out, cloth)
        indices = range(math.ceil(count / CUTOUTS_PER_FILE))
        self.files = [Path(folder) / f"{fingerprint}-{index:05}.npz" for index in indices]

        missing = [index for index in indices if not self.files[index].exists()]
        if not missing:
            return
        motion = MocapPoses(mocap, part="train", held_out=held_out)
        figures = FigureMaker(
            Body.default(), motion, CropPoseNet.skeleton.names, vary=True, bend_ankles=True
        )
        cloth_photos = read_coco(cloth, part="train") if cloth else []
        _RenderJobs(figures, cloth_photos, self.files).run(missing, workers)
