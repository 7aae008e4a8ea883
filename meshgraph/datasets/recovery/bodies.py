"""Crops of single people with whatever 2D and 3D labels their source has, for mesh recovery."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.spatial import KDTree
from torch import Tensor
from torch.utils.data import default_collate

from meshgraph.datasets.augmentation import occlude, recolour
from meshgraph.datasets.protocols import BodySource
from meshgraph.datasets.recovery.samples import HIPS, LABELS, Sample
from meshgraph.geometry.cameras import fit_camera
from meshgraph.geometry.crops import Crop, pixels
from meshgraph.graphs import Body

_SHIFT_STD = 0.04  # in long sides of the box
_LOG_SCALE_STD = 0.1
_ROTATION_STD = 0.3  # radians
_ROTATION_CHANCE = 0.5
_OCCLUSION_CHANCE = 0.2

# The column after a joint's coordinates says whether it is labelled.
_FLAG_2D = 2
_FLAG_3D = 3


class Bodies(NamedTuple):
    """``B`` crops. 2D runs from 0 to 1 across a crop; 3D is in metres, with 0 between the hips."""

    images: Tensor
    """``[B, 3, S, S]`` bytes."""
    keypoints: Tensor
    """``[B, 19, 3]``: x, y, and 1 if labelled or else 0."""
    joints: Tensor
    """``[B, 19, 4]``: x, y, z, and 1 if labelled or else 0."""
    vertices: Tensor
    """``[B, N, 3]``."""
    has_mesh: Tensor
    """``[B]``: whether the vertices are labelled."""
    camera: Tensor
    """``[B, 3]``: the scale and centre that take 3D to 2D, or zeros."""
    box_side: Tensor
    """``[B]``: the long side of the person's box, as a share of the crop's."""


def _vertex_flip_indices(body: Body) -> np.ndarray:
    """``[N]``: each vertex's counterpart on the body's other side."""
    vertices = body.vertices.numpy()
    _, nearest = KDTree(vertices).query(vertices * [-1, 1, 1])
    return nearest


def _keypoints_in_crop(sample: Sample, crop: Crop) -> np.ndarray:
    """``[19, 3]``: x and y from 0 to 1 across the crop, and 1 if labelled or else 0."""
    labelled = sample.keypoints[:, _FLAG_2D] > 0
    keypoints = np.column_stack([crop.inside(sample.keypoints[:, :2]), labelled])
    return keypoints[LABELS.mirrored] if crop.mirrored else keypoints


def _joint_labels(sample: Sample, mirrored: bool) -> np.ndarray:
    """A copy of the joints ``[19, 4]``, all unlabelled unless both hips (the root) are labelled."""
    if sample.joints is None:
        return np.zeros((len(LABELS), 4))
    joints = sample.joints[LABELS.mirrored] if mirrored else sample.joints.copy()
    labelled = joints[:, _FLAG_3D] > 0
    joints[:, _FLAG_3D] = labelled & labelled[HIPS].all()
    return joints


class MixedBodies:
    """Draws people from several sources, then scales, rotates, mirrors, recolours and occludes.

    Args:
        sources: The datasets to draw from, by name.
        weights: How often each is drawn; by default equally.
        size: A crop's side in pixels.
        margin: A crop's side, in long sides of the box.
        most: Evaluation takes this many people from each source, evenly spaced; by default all.
    """

    skeleton = LABELS

    def __init__(
        self,
        sources: Mapping[str, BodySource],
        body: Body,
        weights: Mapping[str, float] | None = None,
        size: int = 224,
        margin: float = 1.2,
        most: int | None = None,
    ) -> None:
        weights = weights or {}
        unknown = set(weights) - set(sources)
        if unknown:
            raise ValueError(
                f"weights name {', '.join(unknown)}, but the sources are {', '.join(sources)}"
            )

        # A config leaves a source out by setting it to null.
        self.sources = {name: source for name, source in sources.items() if source is not None}
        chances = np.array([weights.get(name, 1.0) for name in self.sources], float)
        all_have_people = all(len(source) for source in self.sources.values())
        if not (chances.sum() > 0 and chances.min() >= 0 and all_have_people):
            raise ValueError("each source needs people, and weights must be positive")

        self.chances = chances / chances.sum()
        self.size = size
        self.margin = margin
        self.most = most
        self._flip_indices = _vertex_flip_indices(body)

    def _vertex_labels(self, sample: Sample, mirrored: bool) -> np.ndarray:
        """A copy of the vertices ``[N, 3]``, or zeros."""
        num_vertices = len(self._flip_indices)
        if sample.vertices is None:
            return np.zeros((num_vertices, 3))
        if sample.vertices.shape != (num_vertices, 3):
            raise ValueError(
                f"a source has {len(sample.vertices)} vertices, but the body has {num_vertices}"
            )
        vertices = sample.vertices[self._flip_indices] if mirrored else sample.vertices
        return vertices.astype(float)

    def _labelled_crop(self, sample: Sample, crop: Crop, image: Image.Image) -> Bodies:
        """One row of a batch: ``image``, which was cut by ``crop``, with labels to match."""
        joints = _joint_labels(sample, crop.mirrored)
        vertices = self._vertex_labels(sample, crop.mirrored)
        root = joints[HIPS, :3].mean(0)
        for points in (joints[:, :3], vertices):  # in place, rotated and mirrored like the crop
            points -= root
            points[:, :2] = points[:, :2] @ crop.axes

        joints_2d = torch.from_numpy(_keypoints_in_crop(sample, crop)).float()
        joints_3d = torch.from_numpy(joints).float()
        labelled_in_both = joints_3d[:, _FLAG_3D] * joints_2d[:, _FLAG_2D]
        return Bodies(
            images=pixels(image),
            keypoints=joints_2d,
            joints=joints_3d,
            vertices=torch.from_numpy(vertices).float(),
            has_mesh=torch.tensor(sample.vertices is not None),
            camera=fit_camera(joints_3d, joints_2d, labelled_in_both),
            box_side=torch.tensor(sample.crop.side / crop.side).float(),
        )

    def _random_crop(self, box: Crop, random: np.random.Generator) -> Crop:
        dx, dy = box.side * random.normal(0, _SHIFT_STD, 2)
        margin = self.margin * np.exp(random.normal(0, _LOG_SCALE_STD))
        angle = random.normal(0, _ROTATION_STD)
        is_rotated = random.random() < _ROTATION_CHANCE
        return Crop(
            x=box.x + dx,
            y=box.y + dy,
            side=box.side * margin,
            angle=angle * is_rotated,
            mirrored=random.random() < 0.5,
        )

    def _augmented_person(self, source: BodySource, random: np.random.Generator) -> Bodies:
        sample = source.sample(int(random.integers(len(source))), random)
        crop = self._random_crop(sample.crop, random)
        image = recolour(crop.cut(sample.image, self.size), random)
        if random.random() < _OCCLUSION_CHANCE:
            image = occlude(image, random)
        return self._labelled_crop(sample, crop, image)

    def _plain_person(self, source: BodySource, index: int) -> Bodies:
        sample = source.sample(index, np.random.default_rng(index))
        crop = sample.crop._replace(side=sample.crop.side * self.margin)
        return self._labelled_crop(sample, crop, crop.cut(sample.image, self.size))

    def batch(self, seed: int, step: int, size: int) -> Bodies:
        """A training batch that depends on its arguments alone."""
        random = np.random.default_rng([seed, step])
        sources = list(self.sources.values())
        chosen = random.choice(len(sources), size, p=self.chances)
        return default_collate([self._augmented_person(sources[i], random) for i in chosen])

    def plain(self, name: str, size: int = 16) -> Iterator[Bodies]:
        """One source's people in order, without random changes, in batches of ``size``."""
        source = self.sources[name]
        count = min(self.most or len(source), len(source))
        evenly_spaced = [number * len(source) // count for number in range(count)]
        for start in range(0, count, size):
            indices = evenly_spaced[start : start + size]
            yield default_collate([self._plain_person(source, index) for index in indices])

    def fixed(self) -> "MixedBodies":
        """What to evaluate on: see :meth:`plain`."""
        return self
