"""Crops of single people with whatever 2D and 3D labels their source has, for mesh recovery."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from scipy.spatial import KDTree
from torch import Tensor
from torch.utils.data import default_collate

from meshgraph.datasets.augmentation import occlude, recolour
from meshgraph.geometry.cameras import fit_camera
from meshgraph.geometry.crops import Crop, pixels
from meshgraph.graphs import Body, Skeleton

_COCO = Skeleton.named("coco17")
LABELS = Skeleton((*_COCO.names, "neck", "head"), (*_COCO.parents, 0, 0))
"""``coco17``, then the two joints that ``lsp14`` adds."""
_HIPS = [LABELS.index("left_hip"), LABELS.index("right_hip")]


class Sample(NamedTuple):
    """One person in a picture. Joints are those of :data:`LABELS`."""

    image: Image.Image
    crop: Crop
    """Their box, with its long side as the side."""
    keypoints: np.ndarray
    """``[19, 3]``: pixels, and above 0 if labelled."""
    joints: np.ndarray | None = None
    """``[19, 4]``: metres in camera axes, and above 0 if labelled."""
    vertices: np.ndarray | None = None


class Source(Protocol):
    def __len__(self) -> int: ...

    def sample(self, index: int, random: np.random.Generator) -> Sample: ...


class Bodies(NamedTuple):
    """``B`` crops. 2D runs from 0 to 1 across a crop; 3D is in metres, with 0 between the hips."""

    images: Tensor
    """``[B, 3, S, S]`` bytes."""
    keypoints: Tensor
    """``[B, 19, 3]``, the last of which is 1 or 0."""
    joints: Tensor
    """``[B, 19, 4]``, likewise."""
    vertices: Tensor
    """``[B, N, 3]``."""
    has_mesh: Tensor
    camera: Tensor
    """``[B, 3]``: the scale and centre that take 3D to 2D, or zeros."""
    box_side: Tensor
    """``[B]``: the long side of the person's box, as a share of the crop's."""


def by_name(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Rows ``[J, C]`` in the order of :data:`LABELS`, with zeros for joints not in ``names``."""
    rows = dict(zip(names, np.nan_to_num(np.asarray(values, float)), strict=True))
    return np.stack([rows.get(name, np.zeros(values.shape[-1])) for name in LABELS.names])


def joints_of(body: Body, vertices: np.ndarray) -> np.ndarray:
    """``[19, 4]``: the body's joints on these vertices."""
    # A product in NumPy would wake its own threads, which then spin against PyTorch's.
    joints = (body.regressor @ torch.tensor(vertices).to(body.regressor)).numpy()
    return by_name(np.pad(joints, ((0, 0), (0, 1)), constant_values=1), body.skeleton.names)


class MixedBodies:
    """Draws people from several sources, and scales, turns, mirrors, recolours and covers them.

    Args:
        sources: By name.
        weights: How often each is drawn; by default equally.
        size: A crop's side in pixels.
        margin: A crop's side, in long sides of the box.
        most: Evaluation takes this many people from each source, evenly spaced; by default all.
    """

    skeleton = LABELS

    def __init__(
        self,
        sources: Mapping[str, Source],
        body: Body,
        weights: Mapping[str, float] | None = None,
        size: int = 224,
        margin: float = 1.2,
        most: int | None = None,
    ) -> None:
        self.sources = {name: source for name, source in sources.items() if source is not None}
        chances = np.array([(weights or {}).get(name, 1.0) for name in self.sources], float)
        if unknown := set(weights or ()) - set(sources):
            raise ValueError(
                f"weights name {', '.join(unknown)}, but the sources are {', '.join(sources)}"
            )
        if not (chances.sum() > 0 and chances.min() >= 0 and all(map(len, self.sources.values()))):
            raise ValueError("each source needs people, and weights must be positive")
        self.chances, self.size, self.margin, self.most = (
            chances / chances.sum(),
            size,
            margin,
            most,
        )
        template = body.vertices.numpy()
        self._mirror = KDTree(template).query(template * [-1, 1, 1])[1]

    def _cut(self, sample: Sample, crop: Crop, view: Image.Image) -> Bodies:
        order = LABELS.mirrored if crop.mirrored else slice(None)
        keypoints = np.column_stack(
            [crop.inside(sample.keypoints[:, :2]), sample.keypoints[:, 2] > 0]
        )[order]
        joints = (
            np.zeros((len(LABELS), 4)) if sample.joints is None else sample.joints[order].copy()
        )
        vertices = np.zeros((len(self._mirror), 3))
        if sample.vertices is not None:
            if sample.vertices.shape != vertices.shape:
                raise ValueError(
                    f"a source has {len(sample.vertices)} vertices, "
                    f"but the body has {len(vertices)}"
                )
            vertices = sample.vertices[self._mirror if crop.mirrored else slice(None)].astype(float)
        joints[:, 3] = (joints[:, 3] > 0) & (joints[_HIPS, 3] > 0).all()
        root = joints[_HIPS, :3].mean(0)
        for points in (joints[:, :3], vertices):
            points -= root
            points[:, :2] = points[:, :2] @ crop.axes
        flat, solid, mesh = (torch.from_numpy(x).float() for x in (keypoints, joints, vertices))
        camera = fit_camera(solid, flat, solid[:, 3] * flat[:, 2])
        flags = (
            torch.tensor(sample.vertices is not None),
            torch.tensor(sample.crop.side / crop.side).float(),
        )
        return Bodies(pixels(view), flat, solid, mesh, flags[0], camera, flags[1])

    def _varied(self, source: Source, random: np.random.Generator) -> Bodies:
        sample = source.sample(int(random.integers(len(source))), random)
        x, y, side = sample.crop[:3]
        dx, dy = side * random.normal(0, 0.04, 2)
        side *= self.margin * np.exp(random.normal(0, 0.1))
        angle = random.normal(0, 0.3) * (random.random() < 0.5)
        crop = Crop(x + dx, y + dy, side, angle, random.random() < 0.5)
        view = recolour(crop.cut(sample.image, self.size), random)
        return self._cut(sample, crop, occlude(view, random) if random.random() < 0.2 else view)

    def batch(self, seed: int, step: int, size: int) -> Bodies:
        """A training batch that depends on its arguments alone."""
        random, sources = np.random.default_rng([seed, step]), list(self.sources.values())
        chosen = random.choice(len(sources), size, p=self.chances)
        return default_collate([self._varied(sources[i], random) for i in chosen])

    def plain(self, name: str, size: int = 16) -> Iterator[Bodies]:
        """One source's people in order, without random changes."""
        source = self.sources[name]
        count = min(self.most or len(source), len(source))
        for start in range(0, count, size):
            crops: list[Any] = []
            for place in range(start, min(start + size, count)):
                index = place * len(source) // count
                sample = source.sample(index, np.random.default_rng(index))
                crop = sample.crop._replace(side=sample.crop.side * self.margin)
                crops.append(self._cut(sample, crop, crop.cut(sample.image, self.size)))
            yield default_collate(crops)

    def fixed(self) -> "MixedBodies":
        """What to evaluate on: see :meth:`plain`."""
        return self
