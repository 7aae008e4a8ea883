"""Augmented crops of single people, which are made on the training device."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshgraph.datasets.coco import COCO17, Photo, read_coco
from meshgraph.datasets.detection import crop_effects
from meshgraph.datasets.detection.crop_sources import Label, Persons, load_cutouts, load_photos
from meshgraph.datasets.detection.draws import Draws
from meshgraph.datasets.detection.feet import FEET, read_feet
from meshgraph.datasets.detection.framing import Frames, random_frames, random_windows
from meshgraph.datasets.synthetic.cutouts import Cutouts
from meshgraph.geometry.crops import PADDING
from meshgraph.models import CropPoseNet

Location = str | os.PathLike[str]
_CUT_OFF = 0.08  # the chance that a crop ends early, as at the bottom of a picture


class Crops(NamedTuple):
    """``B`` crops. Places run from 0 to 1 across a crop."""

    images: Tensor
    """``[B, 3, H, W]``, from 0 to 1."""
    points: Tensor
    """``[B, 23, 2]``."""
    labels: Tensor
    """``[B, 23]``: a :class:`~meshgraph.datasets.detection.crop_sources.Label`."""
    areas: Tensor
    """``[B]``: the whole person's, as a share of the crop's."""


class PersonCrops:
    """People from photos and renders, framed at random, covered, recoloured and degraded.

    All pictures are kept decoded on one device, at 0.6 MB a photo and 0.2 MB a render. A batch is
    made there by tensor operations alone, and the host never waits for it.

    Args:
        images: With ``annotations`` and ``part``, as for :func:`~meshgraph.datasets.read_coco`.
        more_images: Further COCO folders, which are used whole.
        feet: A file from ``scripts/label_feet.py``, with heels and toes for the photos.
        cutouts: Renders, which are laid over pieces of the photos.
        cutout_share: Of each batch.
        size: A crop's height and width.
        photo_side: Photos with a longer side are shrunk to this.
        effects: Whether crops are covered, recoloured and degraded.
    """

    skeleton = CropPoseNet.skeleton

    def __init__(
        self,
        images: Location,
        annotations: Location | None = None,
        part: str = "all",
        more_images: Sequence[Location] = (),
        feet: Location | None = None,
        cutouts: Cutouts | None = None,
        cutout_share: float = 0.25,
        size: Sequence[int] = (224, 168),
        photo_side: int = 448,
        effects: bool = True,
    ) -> None:
        if not 0 <= cutout_share < 1:
            raise ValueError(f"cutout_share must be from 0 to below 1, got {cutout_share}")
        self.photos = read_coco(images, annotations, part)
        for folder in more_images:
            self.photos += read_coco(folder)
        if feet is None:
            self.feet = [np.zeros((len(photo.boxes), len(FEET), 3)) for photo in self.photos]
        else:
            self.feet = read_feet(feet, self.photos)
        self.cutouts = cutouts
        self.cutout_share = 0.0 if cutouts is None else cutout_share
        self.size = (size[0], size[1])
        self.photo_side = photo_side
        self.effects = effects
        self.device: torch.device | None = None

    def to(self, device: torch.device | str) -> "PersonCrops":
        """Decodes the pictures onto ``device``. Without this, the first batch uses the CPU."""
        self.device = device = torch.device(device)
        self._photos, self._photo_sizes, self._people = load_photos(
            self.photos, self.feet, self.photo_side, device
        )
        if self.cutouts is not None:
            self._renders, self._figures = load_cutouts(self.cutouts.files, device)
        # People who are small or have few joints teach less, and are drawn less.
        joints = (self._people.labels == int(Label.EXACT)).sum(1)
        sides = (self._people.boxes[:, 2:] - self._people.boxes[:, :2]).amax(1)
        chances = (joints.clamp(max=len(COCO17)) * sides.clamp(max=150)).sqrt()
        self._cumulative = (chances.cumsum(0) / chances.sum())[:-1]
        self._padding = torch.tensor(PADDING, device=device).view(3, 1, 1) / 255
        self._other_side = torch.tensor(self.skeleton.mirrored, device=device)
        ankles = [COCO17.index(f"{name.partition('_')[0]}_ankle") for name in FEET]
        self._ankles = torch.tensor([*range(len(COCO17)), *ankles], device=device)
        return self

    def _cut_photos(self, pictures: Tensor, frames: Frames) -> Tensor:
        centred = self._photos[pictures].movedim(-1, 1) - 255 * self._padding
        return frames.cut(centred, self.size) / 255 + self._padding

    def _cut_renders(self, pictures: Tensor, frames: Frames, draws: Draws) -> Tensor:
        count = len(pictures)
        scenes = draws.integers(count, below=len(self._photos))
        windows = random_windows(self._photo_sizes[scenes], self.size[1] / self.size[0], draws)
        backgrounds = self._cut_photos(scenes, windows)
        layers = frames.cut(self._renders[pictures].movedim(-1, 1).float(), self.size) / 255
        # Another photo's light and shade, upside down, breaks up the smooth surface.
        shade = backgrounds.roll(1, 0).flip(2).mean(1, keepdim=True) - 0.45
        shade = 1 + shade * draws.uniform(count, 1, 1, 1, high=0.9)
        tint = draws.normal(count, 3, 1, 1, std=0.06) + draws.normal(count, 1, 1, 1, std=0.15)
        return (layers[:, :3] * shade * tint.exp() + (1 - layers[:, 3:]) * backgrounds).clamp(0, 1)

    def _labels(self, persons: Persons, frames: Frames, bottom: Tensor) -> tuple[Tensor, Tensor]:
        """Points and labels in crops that end at ``bottom`` ``[B, 1]``."""
        mirrored = (frames.areas < 0).unsqueeze(1)
        points = frames.inside(persons.points)
        points = torch.where(mirrored.unsqueeze(2), points[:, self._other_side], points)
        labels = torch.where(mirrored, persons.labels[:, self._other_side], persons.labels)
        outside = ((points < 0) | (points > 1)).any(-1) | (points[..., 1] > bottom)
        labels = labels.masked_fill(outside & (labels >= int(Label.ROUGH)), int(Label.ABSENT))
        # An unlabelled foot is absent if its ankle is.
        absent = (labels == int(Label.UNKNOWN)) & (labels[:, self._ankles] == int(Label.ABSENT))
        return points, labels.masked_fill(absent, int(Label.ABSENT))

    def _with_effects(self, images: Tensor, points: Tensor, labels: Tensor, draws: Draws) -> Tensor:
        count = len(images)
        joint = (draws.uniform(*labels.shape) * (labels >= int(Label.ROUGH))).argmax(1)
        near_joint = points.gather(1, joint.view(-1, 1, 1).expand(-1, 1, 2)).squeeze(1)
        near_joint = near_joint + draws.normal(count, 2, std=0.05)
        images = crop_effects.cover(images, near_joint, chance=0.45, largest=0.16, draws=draws)
        anywhere = draws.uniform(count, 2)
        images = crop_effects.cover(images, anywhere, chance=0.5, largest=0.3, draws=draws)
        return crop_effects.degrade(crop_effects.change_colours(images, draws), draws)

    def batch(self, seed: int, step: int, size: int) -> Crops:
        """A training batch that depends on its arguments and the kind of device alone."""
        if self.device is None:
            return self.to("cpu").batch(seed, step, size)
        draws = Draws(self.device, seed, step)
        height, width = self.size
        rendered = int(self.cutout_share * size)
        real = size - rendered
        persons = self._people.take(torch.searchsorted(self._cumulative, draws.uniform(real)))
        if rendered:
            figures = self._figures.take(draws.integers(rendered, below=len(self._renders)))
            persons = Persons._make(map(torch.cat, zip(persons, figures, strict=True)))
        labelled = persons.labels >= int(Label.ROUGH)
        frames = random_frames(persons.boxes, persons.points, labelled, width / height, draws)

        images = self._cut_photos(persons.pictures[:real], frames.part(slice(real)))
        if rendered:
            rest = slice(real, None)
            renders = self._cut_renders(persons.pictures[rest], frames.part(rest), draws)
            images = torch.cat([images, renders])
        cut_off = draws.chance(size, 1, p=_CUT_OFF)
        bottom = 1 - cut_off * draws.uniform(size, 1, high=0.45)
        points, labels = self._labels(persons, frames, bottom)
        if self.effects:
            images = self._with_effects(images, points, labels, draws)
        rows = (torch.arange(height, device=self.device) + 0.5) / height
        images = torch.where((rows > bottom).view(size, 1, height, 1), self._padding, images)
        return Crops(images, points, labels, persons.areas / frames.areas.abs())

    def fixed(self) -> list[Photo]:
        """The whole photos, to evaluate on."""
        return self.photos
