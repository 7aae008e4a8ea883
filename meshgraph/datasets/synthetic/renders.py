"""A body in the poses of BVH files, dressed, lit and drawn over photos."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from meshgraph.datasets.clothing import Wardrobe
from meshgraph.datasets.coco import read_coco
from meshgraph.datasets.lifting import variation, views
from meshgraph.datasets.lifting.mocap import MocapPoses
from meshgraph.datasets.lifting.recorded import generator
from meshgraph.datasets.recovery.bodies import LABELS, Sample, by_name, joints_of
from meshgraph.geometry import vertex_normals
from meshgraph.geometry.crops import Crop
from meshgraph.geometry.raster import draw_mesh
from meshgraph.graphs import Body
from meshgraph.graphs.reposing import (
    LANDMARKS,
    landmark_regressor,
    part_weights,
    repose,
    with_lengths,
)

_CANVAS, _PERSON, _SHAPES = 352, 220, 10  # pixels, pixels and coefficients
_VARIED = 0.4


class Figure(NamedTuple):
    """A posed, dressed and lit body. Pixels run from the middle of its box."""

    points: torch.Tensor
    """``[N, 3]``: the dressed surface's pixels, and depth."""
    colours: torch.Tensor
    vertices: torch.Tensor
    """``[N, 3]``: the bare body, in camera axes."""
    keypoints: torch.Tensor
    """``[J, 2]``."""
    cut_at: torch.Tensor | None
    """The y below which the picture is to be cut off."""


class SyntheticBodies:
    """A source for :class:`~meshgraph.datasets.MixedBodies`, with exact 2D and 3D labels.

    Args:
        mocap: With ``part`` and ``held_out``, as for :class:`~meshgraph.datasets.MocapPoses`.
        backgrounds: A folder of photos with its COCO file. Each picture is a piece of one that
            shows as little of its people as could be found. Without it, backgrounds are gradients.
        vary: Whether to ignore the index and draw a varied pose, at times from an unusual angle or
            cut off below. Otherwise sample ``i`` is frame ``i``, seen from 4 to 15 m.
    """

    labels = LABELS
    cut_chance = 0.15

    def __init__(
        self,
        body: Body,
        mocap: str | os.PathLike[str],
        backgrounds: str | os.PathLike[str] | None = None,
        part: str = "all",
        held_out: Sequence[str] = (),
        vary: bool = False,
    ) -> None:
        self.body, self.vary, self.motion = body, vary, MocapPoses(mocap, part, held_out)
        self.photos = read_coco(Path(backgrounds), part=part) if backgrounds else []
        self._wardrobe, self._parts = Wardrobe(body), part_weights(body)
        self._landmarks, self._normals = (
            landmark_regressor(body),
            vertex_normals(body.vertices, body.faces),
        )
        rows = dict(zip(body.skeleton.names, body.regressor, strict=True)) | body.rig.keypoints
        self._names = [name for name in self.labels.names if name in rows]
        self._keypoints = torch.stack([rows[name] for name in self._names])

    def __len__(self) -> int:
        return len(self.motion.poses)

    def _background(self, random: np.random.Generator) -> Image.Image:
        if not self.photos:
            return Image.fromarray(random.integers(90, 230, (2, 2, 3), np.uint8)).resize(
                (_CANVAS,) * 2
            )
        least, choice = np.inf, None
        for photo in (self.photos[i] for i in random.integers(len(self.photos), size=2)):
            image = photo.image()
            sides = min(image.size) * random.uniform(0.35, 0.9, (12, 1))
            low = random.random((12, 2)) * (image.size - sides)
            overlap = np.minimum((low + sides)[:, None], photo.boxes[:, 2:]) - np.maximum(
                low[:, None], photo.boxes[:, :2]
            )
            covered = overlap.clip(0).prod(-1).sum(1) / sides[:, 0] ** 2
            if covered[best := covered.argmin()] < least:
                least, choice = covered[best], (image, (*low[best], *(low + sides)[best]))
        assert choice is not None
        return choice[0].resize((_CANVAS,) * 2, Image.Resampling.BILINEAR, choice[1])

    def _pose(self, index: int, random: np.random.Generator) -> torch.Tensor:
        """``[17, 3]`` in camera axes."""
        seeded = generator(int(random.integers(1 << 62)))
        poses = self.motion.poses[index : index + 1]
        if self.vary:
            poses = variation.vary(self.motion.draw(seeded, 2), seeded, _VARIED)
        return views.random_view(poses, seeded, _VARIED / 2 * self.vary)[0][0, : len(LANDMARKS)]

    def _shaped(self, random: np.random.Generator) -> torch.Tensor:
        """``[N, 3]``: a random body at rest."""
        shapes = self.body.rig.shapes[:_SHAPES]
        shape = torch.from_numpy(random.normal(0, 0.9, len(shapes)).clip(-2, 2)).float()
        return self.body.vertices + torch.tensordot(shape, shapes, 1)

    def figure(self, index: int, cloth: Image.Image, random: np.random.Generator) -> Figure:
        """A body whose box has a long side of 220 pixels, at times dressed in bits of ``cloth``."""
        bare = self._shaped(random)
        colours, thickness = (
            torch.from_numpy(x).float() for x in self._wardrobe.dress(cloth, random)
        )
        rest = self._landmarks @ bare
        both = torch.stack([bare, bare + thickness[:, None] * self._normals])
        joints = with_lengths(self._pose(index, random), rest)
        vertices, dressed = repose(both, self._parts, rest, joints.expand(2, -1, -1))

        distance = torch.tensor(np.exp(random.uniform(np.log(4), np.log(15)))).float()
        flat = views.project(dressed, distance)
        low, high = flat.aminmax(dim=0)
        cut = self.vary and random.random() < self.cut_chance
        if cut:
            high[1] = low[1] + (high[1] - low[1]) * random.uniform(0.45, 0.8)
        zoom, middle = _PERSON / (high - low).max(), (low + high) / 2

        normals = vertex_normals(dressed, self.body.faces)
        light = torch.nn.functional.normalize(
            torch.from_numpy(random.normal([0, -0.7, -0.8], 0.6)).float(), dim=0
        )
        ambient = random.uniform(0.35, 0.8)
        lit = ambient * (0.8 - 0.2 * normals[:, 2]) + (1.25 - ambient) * (normals @ light).clamp(
            min=0
        )
        return Figure(
            points=torch.cat([(flat - middle) * zoom, dressed[:, 2:]], 1),
            colours=colours * lit[:, None],
            vertices=vertices,
            keypoints=(views.project(self._keypoints @ vertices, distance) - middle) * zoom,
            cut_at=(high[1] - middle[1]) * zoom if cut else None,
        )

    def sample(self, index: int, random: np.random.Generator) -> Sample:
        picture = self._background(random)
        figure = self.figure(index, picture.rotate(90), random)
        middle = torch.tensor([_CANVAS / 2, _CANVAS / 2, 0])
        draw_mesh(picture, figure.points + middle, self.body.faces, figure.colours)
        if figure.cut_at is not None:
            picture = picture.crop((0, 0, _CANVAS, int(_CANVAS / 2 + figure.cut_at)))
        marks = figure.keypoints + _CANVAS / 2
        keypoints = by_name(np.column_stack([marks, marks[:, 1] < picture.height]), self._names)
        crop = Crop(_CANVAS / 2, _CANVAS / 2, _PERSON)
        vertices = figure.vertices.numpy()
        return Sample(picture, crop, keypoints, joints_of(self.body, vertices), vertices)
