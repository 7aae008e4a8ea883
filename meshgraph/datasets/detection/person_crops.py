"""Augmented crops of single people, which are made on the training device."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from meshgraph.datasets.coco import COCO17, Photo, read_coco
from meshgraph.datasets.detection import crop_effects
from meshgraph.datasets.detection.crop_sources import Persons, load_cutouts, load_photos
from meshgraph.datasets.detection.draws import Draws
from meshgraph.datasets.detection.feet import FEET, read_feet, unlabelled_feet
from meshgraph.datasets.detection.framing import Frames, random_frames, random_windows
from meshgraph.datasets.detection.labels import Label, has_point
from meshgraph.datasets.synthetic.cutouts import Cutouts
from meshgraph.geometry.crops import PADDING
from meshgraph.models import CropPoseNet

Location = str | os.PathLike[str]

_TRUNCATION_CHANCE = 0.08  # that a crop's lower part is padding, as at the bottom of a picture
_FULL_WEIGHT_SIDE = 150  # pixels; smaller people are drawn less
_MEAN_BRIGHTNESS = 0.45  # of photos


class Crops(NamedTuple):
    """``B`` crops. Coordinates run from 0 to 1 across a crop."""

    images: Tensor
    """``[B, 3, H, W]``, from 0 to 1."""
    points: Tensor
    """``[B, 23, 2]``."""
    labels: Tensor
    """``[B, 23]``: a :class:`~meshgraph.datasets.detection.labels.Label`."""
    areas: Tensor
    """``[B]``: the whole person's, as a share of the crop's."""


def _sampling_cdf(persons: Persons) -> Tensor:
    """``[P - 1]``: the cumulative distribution over people, without its final 1."""
    # People who are small or have few joints teach less, and are drawn less.
    num_joints = (persons.labels == int(Label.EXACT)).sum(1)
    long_sides = (persons.boxes[:, 2:] - persons.boxes[:, :2]).amax(1)
    weights = (num_joints.clamp(max=len(COCO17)) * long_sides.clamp(max=_FULL_WEIGHT_SIDE)).sqrt()
    return (weights.cumsum(0) / weights.sum())[:-1]


def _augment(images: Tensor, points: Tensor, labels: Tensor, draws: Draws) -> Tensor:
    """Sometimes occludes a random joint and a random spot, then recolours and degrades."""
    batch_size = len(images)
    random_joint = (draws.uniform(*labels.shape) * has_point(labels)).argmax(1)
    at_joint = points[torch.arange(batch_size, device=points.device), random_joint]
    near_joint = at_joint + draws.normal(batch_size, 2, std=0.05)
    images = crop_effects.occlude(images, near_joint, chance=0.45, max_radius=0.16, draws=draws)

    anywhere = draws.uniform(batch_size, 2)
    images = crop_effects.occlude(images, anywhere, chance=0.5, max_radius=0.3, draws=draws)

    images = crop_effects.change_colours(images, draws)
    return crop_effects.degrade(images, draws)


class PersonCrops:
    """People from photos and renders, framed at random, occluded, recoloured and degraded.

    All pictures are kept decoded on one device, at 0.6 MB a photo and 0.2 MB a render. A batch is
    made there by tensor operations alone, and the host never waits for it.

    Args:
        images: With ``annotations`` and ``part``, as for :func:`~meshgraph.datasets.read_coco`.
        more_images: Further COCO folders, which are used whole.
        feet: A file from ``scripts/label_feet.py``, with heels and toes for the photos.
        cutouts: Renders, which are laid over pieces of the photos.
        cutout_share: The fraction of each batch that comes from renders.
        size: A crop's height and width.
        photo_side: Photos with a longer side are shrunk to this.
        effects: Whether crops are occluded, recoloured and degraded.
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
            self.feet = [unlabelled_feet(photo) for photo in self.photos]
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
        device = torch.device(device)
        self.device = device
        self._photos = load_photos(self.photos, self.feet, self.photo_side, device)
        if self.cutouts is not None:
            self._renders = load_cutouts(self.cutouts.files, device)
        self._cdf = _sampling_cdf(self._photos.persons)

        self._padding = torch.tensor(PADDING, device=device).view(3, 1, 1) / 255
        self._flip_indices = torch.tensor(self.skeleton.mirrored, device=device)
        # For a joint of the feet, its ankle; for any other, itself.
        ankles = [COCO17.index(f"{name.partition('_')[0]}_ankle") for name in FEET]
        self._ankle_or_self = torch.tensor([*range(len(COCO17)), *ankles], device=device)
        return self

    def _draw_persons(self, num_photos: int, num_renders: int, draws: Draws) -> Persons:
        """People from photos, and then from renders."""
        rows = torch.searchsorted(self._cdf, draws.uniform(num_photos))
        persons = self._photos.persons.take(rows)
        if not num_renders:
            return persons
        rows = draws.integers(num_renders, below=len(self._renders.pictures))
        return persons.followed_by(self._renders.persons.take(rows))

    def _cut_photos(self, indices: Tensor, frames: Frames) -> Tensor:
        # Cutting gives 0 outside a picture, so the padding's colour is taken off and put back.
        pictures = self._photos.pictures[indices].movedim(-1, 1) - 255 * self._padding
        return frames.cut(pictures, self.size) / 255 + self._padding

    def _cut_renders(self, indices: Tensor, frames: Frames, draws: Draws) -> Tensor:
        """Crops of renders, laid over random pieces of the photos."""
        batch_size = len(indices)
        height, width = self.size
        scenes = draws.integers(batch_size, below=len(self._photos.pictures))
        windows = random_windows(self._photos.sizes[scenes], width / height, draws)
        backgrounds = self._cut_photos(scenes, windows)

        pictures = self._renders.pictures[indices].movedim(-1, 1).float()
        colours, alpha = (frames.cut(pictures, self.size) / 255).split([3, 1], dim=1)
        # Renders look too smooth, so another photo's brightness, upside down, is used as texture.
        other_photos = backgrounds.roll(1, dims=0).flip(dims=[2])
        pattern = other_photos.mean(dim=1, keepdim=True) - _MEAN_BRIGHTNESS
        shade = 1 + pattern * draws.uniform(batch_size, 1, 1, 1, high=0.9)
        log_tint = draws.normal(batch_size, 3, 1, 1, std=0.06)
        log_exposure = draws.normal(batch_size, 1, 1, 1, std=0.15)
        gain = (log_tint + log_exposure).exp()
        return (colours * shade * gain + (1 - alpha) * backgrounds).clamp(0, 1)

    def _cut(self, persons: Persons, frames: Frames, num_photos: int, draws: Draws) -> Tensor:
        """Everyone's crop. The first ``num_photos`` people are in photos, the rest in renders."""
        indices = persons.picture_indices
        photo_rows = slice(num_photos)
        photo_crops = self._cut_photos(indices[photo_rows], frames.take(photo_rows))
        if num_photos == len(indices):
            return photo_crops
        render_rows = slice(num_photos, None)
        render_crops = self._cut_renders(indices[render_rows], frames.take(render_rows), draws)
        return torch.cat([photo_crops, render_crops])

    def _labels(self, persons: Persons, frames: Frames, bottom: Tensor) -> tuple[Tensor, Tensor]:
        """Points and labels in crops that end at ``bottom`` ``[B, 1]``."""
        mirrored = frames.is_mirrored.unsqueeze(1)
        points = frames.to_crop_coordinates(persons.points)
        points = torch.where(mirrored.unsqueeze(2), points[:, self._flip_indices], points)
        labels = torch.where(mirrored, persons.labels[:, self._flip_indices], persons.labels)

        y = points[..., 1]
        outside = ((points < 0) | (points > 1)).any(-1) | (y > bottom)
        labels = labels.masked_fill(outside & has_point(labels), int(Label.ABSENT))

        # An unlabelled foot is absent if its ankle is.
        is_unknown = labels == int(Label.UNKNOWN)
        ankle_is_absent = labels[:, self._ankle_or_self] == int(Label.ABSENT)
        return points, labels.masked_fill(is_unknown & ankle_is_absent, int(Label.ABSENT))

    def batch(self, seed: int, step: int, size: int) -> Crops:
        """A training batch that depends on its arguments and the kind of device alone."""
        if self.device is None:
            return self.to("cpu").batch(seed, step, size)
        draws = Draws(self.device, seed, step)
        height, width = self.size
        num_renders = int(self.cutout_share * size)
        num_photos = size - num_renders

        persons = self._draw_persons(num_photos, num_renders, draws)
        labelled = has_point(persons.labels)
        frames = random_frames(persons.boxes, persons.points, labelled, width / height, draws)
        images = self._cut(persons, frames, num_photos, draws)

        is_truncated = draws.chance(size, 1, p=_TRUNCATION_CHANCE)
        bottom = 1 - is_truncated * draws.uniform(size, 1, high=0.45)
        points, labels = self._labels(persons, frames, bottom)
        if self.effects:
            images = _augment(images, points, labels, draws)

        y = (torch.arange(height, device=self.device) + 0.5) / height
        images = torch.where((y > bottom).view(size, 1, height, 1), self._padding, images)
        return Crops(images, points, labels, areas=persons.areas / frames.areas.abs())

    def fixed(self) -> list[Photo]:
        """The whole photos, to evaluate on."""
        return self.photos
